import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { statfs } from "node:fs/promises";
import { dirname, join } from "node:path";
import { DroverError, errorMessage } from "../../core/errors.ts";
import type { Confinement } from "../../core/run/step.ts";
import { toBytePath } from "../../core/tree.ts";
import { textAt } from "../../store/ecosystems/disk.ts";
import { removeTree } from "../../store/files/restore.ts";
import { BACKEND_NAMES, type BackendName, type Settings } from "../../store/settings/settings.ts";
import { Launcher } from "./launcher.ts";
import { type LauncherOptions, SandboxError, type SandboxFiles } from "./sandbox.ts";
import { probeSeatbelt } from "./seatbelt/seatbelt.ts";
import { type Guard, runSelfTest } from "./self-test.ts";

interface ProbeOptions extends LauncherOptions {
  /** Default: overlay. */
  backend?: SandboxFiles["type"];
  /** Only find out whether a sandbox works, and leave `guards` empty. */
  quick?: boolean;
}

type ProbeResult =
  { ok: true; backend: SandboxFiles["type"]; landlockAbi: number; guards: Guard[] } | { ok: false; problem: string };

/** By the magic number that statfs gives. */
const UNFIT_FILE_SYSTEMS = new Map([
  [0x794c7630, "overlayfs"],
  [0x6969, "NFS"],
  [0x01021997, "9p"],
  [0x65735546, "FUSE"],
]);

const MECHANISMS: Record<BackendName, string[]> = {
  overlay: ["landlock", "seccomp", "namespaces"],
  directory: ["landlock", "seccomp"],
};

type BackendChoice =
  | (Confinement & {
      ok: true;
      /** A line for each guarantee, with what enforces it. */
      enforced: string[];
      /** Why the faster back end does not work here, and the cure. */
      faster?: string;
    })
  | { ok: false; problem: string };

/** The same as `tryBackends`, in a folder of its own. */
export async function chooseBackend(settings: Settings): Promise<BackendChoice> {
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

/** Tries each back end that the settings allow, best first. `quick` leaves `enforced` empty. Never throws. */
export async function tryBackends(
  settings: Settings,
  { stateDirectory, quick }: Pick<ProbeOptions, "stateDirectory" | "quick">,
): Promise<BackendChoice> {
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

/** Opens a real sandbox and runs a command in it. Never throws. */
export async function probeSandbox(options: ProbeOptions): Promise<ProbeResult> {
  if (process.platform !== "linux") {
    const problem = `The sandbox needs Linux, and this is ${process.platform}. Run Drover in a Linux virtual machine.`;
    return { ok: false, problem };
  }
  try {
    const launcher = await Launcher.start(options);
    try {
      const { stateDirectory, backend = "overlay", quick = false } = options;
      const guards = await runSelfTest(launcher, { stateDirectory, backend, quick });
      return { ok: true, backend, landlockAbi: await launcher.landlockAbi(), guards };
    } finally {
      await launcher.close();
    }
  } catch (error) {
    const cause = errorMessage(error);
    if (error instanceof DroverError) return { ok: false, problem: cause };
    const cure = error instanceof SandboxError ? await findCure(cause, options) : checkFolders(options);
    return { ok: false, problem: `${cause.replace(/\.?$/, ".")} ${cure}` };
  }
}

function checkFolders({ cacheDirectory, stateDirectory }: LauncherOptions): string {
  return `Check that ${stateDirectory} and ${cacheDirectory} can be written, and that programs may run from the latter.`;
}

async function findCure(cause: string, options: ProbeOptions): Promise<string> {
  const sysctl = (name: string) => textAt(`/proc/sys/${name}`).trim();
  if (cause.includes("CONFIG_")) return "Use a kernel that is built with that option, as those of distributions are.";
  if (/seccomp filter: .*busy/.test(cause)) {
    return (
      "Linux lets only one program supervise a process through seccomp, and another already does. On WSL2 that is " +
      "mirrored networking: set `networkingMode=nat` under `[wsl2]` in `%UserProfile%\\.wslconfig`, and run " +
      "`wsl --shutdown`. Elsewhere, run Drover outside the sandbox or container that it is in."
    );
  }
  if (options.backend === "directory" && !cause.includes("has died")) {
    return (
      "Without user namespaces it needs Linux 6.7 or later, with `landlock` among the modules in the `lsm=` boot " +
      "parameter, and a process must be allowed to read the memory of its own children (kernel.yama.ptrace_scope 0 or 1)."
    );
  }
  if (cause.includes("Landlock")) {
    return "It needs Linux 5.19 or later, with `landlock` among the modules in the `lsm=` boot parameter.";
  }
  if (cause.includes("has died")) return checkFolders(options);
  if (cause.includes("the overlay")) {
    const stats = await statfs(options.stateDirectory).catch(() => undefined);
    const fileSystem = UNFIT_FILE_SYSTEMS.get(stats?.type ?? 0) ?? "a file system that may not hold an overlay";
    return (
      `${options.stateDirectory} is on ${fileSystem}. ` +
      "Set DROVER_HOME to a folder on a local disk (ext4, XFS or Btrfs); in a container, use a volume."
    );
  }
  if (sysctl("kernel/apparmor_restrict_unprivileged_userns") === "1") {
    return (
      "AppArmor restricts user namespaces here, as Ubuntu does by default. " +
      "Allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
    );
  }
  if (sysctl("kernel/unprivileged_userns_clone") === "0") {
    return "User namespaces are turned off. Turn them on with `sudo sysctl kernel.unprivileged_userns_clone=1`.";
  }
  if (sysctl("user/max_user_namespaces") === "0") {
    return "User namespaces are turned off. Turn them on with `sudo sysctl user.max_user_namespaces=10000`.";
  }
  return (
    "It needs user namespaces and mounts, which containers forbid by default. With Docker, add " +
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
  );
}
