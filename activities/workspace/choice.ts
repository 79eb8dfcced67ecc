import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Confinement } from "../../core/run/step.ts";
import { toBytePath } from "../../core/tree.ts";
import { removeTree } from "../../store/files/restore.ts";
import { BACKEND_NAMES, type BackendName, type Settings } from "../../store/settings/settings.ts";
import { probeSandbox } from "../sandbox/index.ts";
import { probeSeatbelt } from "../sandbox/seatbelt/probe.ts";

type BackendChoice =
  | (Confinement & {
      ok: true;
      /** A line for each guarantee, with what enforces it. */
      enforced: string[];
      /** Why the faster back end does not work here, and the cure. */
      faster?: string;
    })
  | { ok: false; problem: string };

/** Tries each back end that the settings allow with a real command, best first. Never throws. */
export async function chooseBackend(settings: Settings, setup?: ProbeSetup): Promise<BackendChoice> {
  if (setup) return tryBackends(settings, setup);
  // Asking must not create the home, yet the answer depends on the file system that it will be on.
  let parent = settings.home;
  while (!existsSync(parent)) parent = dirname(parent);
  const stateDirectory = join(parent, `.drover-probe-${randomUUID().slice(0, 8)}`);
  try {
    return await tryBackends(settings, { stateDirectory });
  } finally {
    if (existsSync(stateDirectory)) await removeTree(toBytePath(stateDirectory));
  }
}

interface ProbeSetup {
  stateDirectory: string;
  /** Leaves `enforced` empty. */
  quick?: boolean;
}

async function tryBackends(settings: Settings, { stateDirectory, quick }: ProbeSetup): Promise<BackendChoice> {
  if (process.platform === "darwin") return chooseOnMac(settings, stateDirectory);
  const { cacheDirectory, landlockAbi } = settings;
  const problems: string[] = [];
  for (const backend of settings.workspaceBackend ? [settings.workspaceBackend] : BACKEND_NAMES) {
    const probe = await probeSandbox({ cacheDirectory, stateDirectory, landlockAbi, backend, quick });
    if (probe.ok) {
      const enforced = probe.guards.map(({ what, by }) => `${what}: ${by}`);
      const mechanisms = MECHANISMS[backend];
      return { ok: true, backend, mechanisms, landlockAbi: probe.landlockAbi, enforced, faster: problems[0] };
    }
    problems.push(probe.problem);
  }
  const forced = settings.workspaceBackend ? ` DROVER_WORKSPACE_BACKEND is set to ${settings.workspaceBackend}.` : "";
  return { ok: false, problem: `${[...new Set(problems)].reverse().join("\n")}${forced}` };
}

async function chooseOnMac({ workspaceBackend }: Settings, stateDirectory: string): Promise<BackendChoice> {
  if (workspaceBackend === "overlay") {
    return { ok: false, problem: "macOS has no overlay back end. Unset DROVER_WORKSPACE_BACKEND." };
  }
  const probe = await probeSeatbelt(stateDirectory);
  return probe.ok ? { ...probe, backend: "directory", mechanisms: ["seatbelt"] } : probe;
}

const MECHANISMS: Record<BackendName, string[]> = {
  overlay: ["landlock", "seccomp", "namespaces"],
  directory: ["landlock", "seccomp"],
};
