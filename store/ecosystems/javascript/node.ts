import { AGENT_ID } from "../../../core/sandbox/environment.ts";
import type { Ecosystem } from "../ecosystem.ts";

export const node: Ecosystem = {
  markers: /^package\.json$/,
  passes: /^NODE_PATH$/,
  reads: /^NODE_OPTIONS$/,
  caches: [".cache/jest", ".cache/node-compile-cache"],

  provide(run, _project, user) {
    // Editors add a preload of their own, which the sandbox cannot read.
    for (const [flag] of (user.variables.NODE_OPTIONS ?? "").matchAll(
      /--(max-[\w-]+=\d+|(experimental|no|openssl)-[\w-]+(?=\s|$))/g,
    ))
      run.set("NODE_OPTIONS", flag);
    run.keepFromTmp("node-compile-cache", ".cache/node-compile-cache");
    for (const id of [AGENT_ID, process.getuid?.() ?? AGENT_ID])
      run.keepFromTmp(`jest_${id.toString(36)}`, ".cache/jest");
  },
};
