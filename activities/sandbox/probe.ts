import { readFile, statfs } from "node:fs/promises";
import { DroverError, errorMessage } from "../../core/errors.ts";
import { Launcher } from "./launcher.ts";
import { type Guard, runSelfTest } from "./trial.ts";
import type { LauncherOptions, SandboxFiles } from "./types.ts";
import { SandboxError } from "./wire.ts";

export interface ProbeOptions extends LauncherOptions {
  /** Default: overlay. */
  backend?: SandboxFiles["type"];
  /** Only find out whether a sandbox works, and leave `guards` empty. */
  quick?: boolean;
}

export type ProbeResult =
  { ok: true; backend: SandboxFiles["type"]; landlockAbi: number; guards: Guard[] } | { ok: false; problem: string };

/** By the magic number that statfs gives. */
const UNFIT_FILE_SYSTEMS = new Map([
  [0x794c7630, "overlayfs"],
  [0x6969, "NFS"],
  [0x01021997, "9p"],
  [0x65735546, "FUSE"],
]);

/** Opens a real sandbox and runs a command in it. Never throws. */
export async function probeSandbox(options: ProbeOptions): Promise<ProbeResult> {
  if (process.platform !== "linux") {
    const system = process.platform === "darwin" ? "macOS" : process.platform;
    return {
      ok: false,
      problem: `The sandbox needs Linux, and this is ${system}. Run Drover in a Linux virtual machine.`,
    };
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
  if (cause.includes("CONFIG_")) return "Use a kernel that is built with that option, as those of distributions are.";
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
  if ((await readSetting("kernel/apparmor_restrict_unprivileged_userns")) === "1") {
    return (
      "AppArmor restricts user namespaces here, as Ubuntu does by default. " +
      "Allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
    );
  }
  if ((await readSetting("kernel/unprivileged_userns_clone")) === "0") {
    return "User namespaces are turned off. Turn them on with `sudo sysctl kernel.unprivileged_userns_clone=1`.";
  }
  if ((await readSetting("user/max_user_namespaces")) === "0") {
    return "User namespaces are turned off. Turn them on with `sudo sysctl user.max_user_namespaces=10000`.";
  }
  return (
    "It needs user namespaces and mounts, which containers forbid by default. With Docker, add " +
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
  );
}

function readSetting(name: string): Promise<string | undefined> {
  return readFile(`/proc/sys/${name}`, "utf8").then(
    (text) => text.trim(),
    () => undefined,
  );
}
