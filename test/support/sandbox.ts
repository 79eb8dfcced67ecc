import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa, execaSync } from "execa";
import { compileLauncher } from "../../activities/sandbox/compile.ts";
import { Launcher } from "../../activities/sandbox/launcher.ts";

/** A name that ends in a slash is a folder. A text that starts with #! is executable. */
export function writeFiles(directory, files) {
  mkdirSync(directory, { recursive: true });
  for (const [name, text] of Object.entries(files)) {
    const path = join(directory, name);
    mkdirSync(name.endsWith("/") ? path : dirname(path), { recursive: true });
    if (!name.endsWith("/")) writeFileSync(path, text, { mode: String(text).startsWith("#!") ? 0o755 : 0o644 });
  }
  return directory;
}

/** Runs a bash script. */
export async function sh(sandbox, script, options = {}) {
  const result = await sandbox.run({ argv: ["bash", "-c", script], ...options });
  const text = ({ head, tail }) => Buffer.concat([head, tail]).toString();
  return { exitCode: result.exitCode, stdout: text(result.stdout), stderr: text(result.stderr) };
}

export const printed = (stdout) => ({ exitCode: 0, stdout, stderr: "" });

export async function until(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    if (tries === 3000) throw new Error(`Never came true: ${condition}`);
    await sleep(10);
  }
}

/** The host's processes, for finding those that a test started. */
export function listProcesses() {
  const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  return pids.flatMap((pid) => {
    try {
      const [state, parent] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
      return [{ pid: Number(pid), state, parent: Number(parent), argv: readFileSync(`/proc/${pid}/cmdline`, "utf8") }];
    } catch {
      return [];
    }
  });
}

/** A `sleep` that can be told from every other one on the machine. */
export function uniqueSleep() {
  const seconds = `600.${process.pid}${Math.floor(Math.random() * 1e9)}`;
  const find = () => listProcesses().find(({ argv }) => argv === `sleep\0${seconds}\0`);
  return { script: `sleep ${seconds}`, find };
}

let pythonPath;

/** Goes around pyenv's shim, which takes ten times as long to start as Python. */
export function python(sandbox, code) {
  pythonPath ??= execaSync("python3", ["-c", "import sys; print(sys.executable)"]).stdout;
  return sh(sandbox, `exec "${pythonPath}" -S -`, { stdin: Buffer.from(code) });
}

/** The command line of a worker of its own, whose code finds `sandboxes` (the module) and `input`. */
export function worker(code, input) {
  const prelude = `import * as launching from "./activities/sandbox/launcher.ts"; import * as probing from "./activities/sandbox/probe.ts"; const sandboxes = { ...launching, ...probing }; const input = ${JSON.stringify(input)};`;
  return [process.execPath, "--import", "tsx", "--input-type=module", "-e", prelude + code];
}

/** Shared by all tests of one user, so that the launcher is compiled once. */
const CACHE_DIRECTORY = join(realpathSync(tmpdir()), `drover-test-launchers-${process.geteuid()}`);

/** A cache whose launcher starts under a filter like Docker's. */
async function cacheWithoutNamespaces(directory) {
  const launcher = await compileLauncher(CACHE_DIRECTORY);
  await execa("cc", ["-o", join(directory, "forbid"), "test/support/forbid-namespaces.c"]);
  copyFileSync(launcher, join(directory, "real"));
  return writeFiles(directory, {
    [basename(launcher)]: `#!/bin/sh\nexec ${directory}/forbid ${directory}/real "$@"\n`,
  });
}

/** One launcher and one scratch folder for a test file or a `describe`. Sandboxes are closed after each test. */
export function useSandboxes({ backend = "overlay", forbidsNamespaces = false, ...options } = {}) {
  const scratch = { directory: "", options: undefined, launcher: undefined };
  const opened = [];
  const folder = (files = {}) => writeFiles(mkdtempSync(join(scratch.directory, "f-")), files);
  const spec = ({
    files = {},
    root = folder({ "workspace/": "", "home/": "", "git/": "", ...files }),
    lowerDirectories = [root],
    upperDirectory = folder(),
    workDirectory = folder(),
    ...changes
  } = {}) => ({
    files:
      backend === "overlay"
        ? { type: backend, lowerDirectories, upperDirectory, workDirectory }
        : { type: backend, root },
    // Too long to hold a socket.
    tmpDirectory: writeFiles(join(folder(), "tmp".repeat(30)), {}),
    workspacePath: "/projects/app",
    host: { path: process.env.PATH, home: homedir() },
    hiddenPaths: [],
    ...changes,
  });
  const open = async (changes) => {
    const sandbox = await scratch.launcher.open(spec(changes));
    opened.push(sandbox);
    return sandbox;
  };

  beforeAll(async () => {
    scratch.directory = realpathSync(mkdtempSync(join(tmpdir(), "drover-sandbox-")));
    // Too long for a socket's address.
    const stateDirectory = join(scratch.directory, "state".repeat(30));
    const cacheDirectory = forbidsNamespaces ? await cacheWithoutNamespaces(folder()) : CACHE_DIRECTORY;
    scratch.options = { cacheDirectory, stateDirectory, ...options };
    scratch.launcher = await Launcher.start(scratch.options);
  });
  afterEach(() => Promise.all(opened.splice(0).map((sandbox) => sandbox.close())));
  afterAll(async () => {
    await scratch.launcher?.close();
    await execa("chmod", ["-R", "u+rwX", scratch.directory]);
    await execa("rm", ["-r", "-f", scratch.directory]);
  });
  return { scratch, folder, spec, open };
}
