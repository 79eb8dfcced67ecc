import { join } from "node:path";
import { HOME } from "../../../core/sandbox/environment.ts";
import { ANY, glob, textAt } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";
import { urlsIn } from "../settings.ts";

const PLACE = ".local/share/corepack";

export const corepack: Ecosystem = {
  markers: /^package\.json$/,
  passes: /^COREPACK_(NPM_REGISTRY|INTEGRITY_KEYS|DEFAULT_TO_LATEST|ENABLE_(STRICT|PROJECT_SPEC|AUTO_PIN))$/,
  reads: /^COREPACK_HOME$/,
  missing: /Corepack is about to download|Error when performing the request to/,

  provide(run, _project, user) {
    const home = user.named("COREPACK_HOME") ?? user.xdg("cache", "node/corepack");
    const managers = glob(home, /^v\d+$/, /^(npm|pnpm|yarn)$/, ANY);
    if (managers.length === 0) return;
    run.linkEntries(PLACE, home, managers);
    // Without it, corepack asks the registry for the newest version.
    run.write(`${PLACE}/lastKnownGood.json`, textAt(join(home, "lastKnownGood.json")));
    run.set("COREPACK_HOME", `${HOME}/${PLACE}`);
  },

  registries: (_clients, _project, user) => Promise.resolve(urlsIn(user.variables.COREPACK_NPM_REGISTRY ?? "")),
};
