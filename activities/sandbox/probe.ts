import { mkdir, mkdtemp, readFile, rm, statfs } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { DroverError, errorMessage } from "../../core/errors.ts";
import { Launcher } from "./launcher.ts";
import type { LauncherOptions } from "./types.ts";
import { SandboxError } from "./wire.ts";

export type ProbeResult = { ok: true; backend: "overlay"; landlockAbi: number } | { ok: false; problem: string };

/** By the magic number that statfs gives. */
const UNFIT_FILE_SYSTEMS = new Map([
  [0x794c7630, "overlayfs"],
  [0x6969, "NFS"],
  [0x01021997, "9p"],
  [0x65735546, "FUSE"],
]);

/** Opens a real sandbox and runs a command in it. Never throws. */
export async function probeSandbox(options: LauncherOptions): Promise<ProbeResult> {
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
      await runTrial(launcher, options.stateDirectory);
      return { ok: true, backend: "overlay", landlockAbi: await launcher.landlockAbi() };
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

async function runTrial(launcher: Launcher, stateDirectory: string): Promise<void> {
  const directory = await mkdtemp(join(stateDirectory, "probe-"));
  const inTrial = (name: string): string => join(directory, name);
  try {
    const folders = ["lower/workspace/folder", "lower/home", "upper", "work", "tmp"];
    for (const name of folders) await mkdir(inTrial(name), { recursive: true });
    const sandbox = await launcher.open({
      files: {
        type: "overlay",
        lowerDirectories: [inTrial("lower")],
        upperDirectory: inTrial("upper"),
        workDirectory: inTrial("work"),
      },
      tmpDirectory: inTrial("tmp"),
      workspacePath: "/drover/workspace",
      host: { path: process.env.PATH ?? "", home: homedir() },
      hiddenPaths: [],
    });
    // Replacing a folder needs extended attributes, without which an overlay still mounts.
    const argv = ["sh", "-c", "rmdir folder && mkdir folder"];
    const { exitCode, stderr } = await sandbox.run({ argv, timeoutMs: 10_000 }).finally(() => sandbox.close());
    if (exitCode !== 0)
      throw new SandboxError(`The sandbox cannot write the overlay: ${stderr.head.toString().trim()}`);
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}

function checkFolders({ cacheDirectory, stateDirectory }: LauncherOptions): string {
  return `Check that ${stateDirectory} and ${cacheDirectory} can be written, and that programs may run from the latter.`;
}

async function findCure(cause: string, options: LauncherOptions): Promise<string> {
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
