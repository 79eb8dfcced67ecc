import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa, execaSync } from "execa";
import { compileLauncher, FLAGS } from "../../store/native/compile.ts";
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

/** The process so many generations above another. A command's init is 1, its holder 2 and the launcher 3. */
export function ancestorOf(child, generations) {
  const parent = listProcesses().find(({ pid }) => pid === child.parent);
  return generations === 1 ? parent : ancestorOf(parent, generations - 1);
}

let pythonPath;

/** Goes around pyenv's shim, which takes ten times as long to start as Python. */
export function python(sandbox, code, options = {}) {
  pythonPath ??= execaSync("python3", ["-c", "import sys; print(sys.executable)"]).stdout;
  return sh(sandbox, `exec "${pythonPath}" -S -`, { stdin: Buffer.from(code), ...options });
}

/** The command line of a worker of its own, whose code finds `sandboxes` (the module) and `input`. */
export function worker(code, input) {
  const prelude = `import * as launching from "./activities/sandbox/launcher.ts"; import * as probing from "./activities/sandbox/probe.ts"; const sandboxes = { ...launching, ...probing }; const input = ${JSON.stringify(input)};`;
  return [process.execPath, "--import", "tsx", "--input-type=module", "-e", prelude + code];
}

/** Shared by all tests of one user, so that the launcher is compiled once. */
const CACHE_DIRECTORY = join(realpathSync(tmpdir()), `drover-test-launchers-${process.geteuid()}`);

/** Compiles C files of the checkout with the launcher's own flags, and tolerates no warning. */
export async function compile(program, args, compiler = "cc") {
  await execa(compiler, [...FLAGS, "-Wall", "-Wextra", "-Werror", "-o", program, ...args]);
  return program;
}

export const SANITIZERS = [
  "-U_FORTIFY_SOURCE",
  "-O1",
  "-g",
  "-fsanitize=address,undefined",
  "-fno-sanitize-recover=all",
];

/** The launcher's C files, but for these. */
export function nativeSources(...leftOut) {
  const names = readdirSync("native").filter((name) => name.endsWith(".c") && !leftOut.includes(name));
  return names.map((name) => join("native", name));
}

/** A cache whose launcher is a script. It starts `program`, with `fault` of launcher-faults.c, or as in Docker. */
async function cacheWith(directory, { program, fault, forbidsNamespaces }) {
  const launcher = await compileLauncher(CACHE_DIRECTORY);
  const words = [];
  if (forbidsNamespaces) words.push(await compile(join(directory, "forbid"), ["test/support/forbid-namespaces.c"]));
  if (fault) {
    const library = join(directory, "faults.so");
    await execa("cc", ["-shared", "-fPIC", "-o", library, "test/support/launcher-faults.c"]);
    words.push("/usr/bin/env", `LD_PRELOAD=${library}`, fault);
  }
  // The last argument is no folder, so the launcher passes over it. Tests know their own launcher by it.
  const script = `#!/bin/sh\nexec ${words.join(" ")} ${program ?? launcher} "$@" ${directory}/missing\n`;
  return writeFiles(directory, { [basename(launcher)]: script });
}

/**
 * One launcher and one scratch folder for a test file or a `describe`. Sandboxes are closed after each test.
 * `variant` is called at the start, and may give another `program` or a `fault`.
 */
export function useSandboxes({ backend = "overlay", forbidsNamespaces = false, variant, ...options } = {}) {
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
    const cacheDirectory =
      forbidsNamespaces || variant
        ? await cacheWith(folder(), { forbidsNamespaces, ...(await variant?.()) })
        : CACHE_DIRECTORY;
    scratch.options = { cacheDirectory, stateDirectory, ...options };
    scratch.launcher = await Launcher.start(scratch.options);
  });
  afterEach(() => Promise.all(opened.splice(0).map((sandbox) => sandbox.close())));
  afterAll(async () => {
    await scratch.launcher?.close();
    await execa("chmod", ["-R", "u+rwX", scratch.directory]);
    await execa("rm", ["-r", "-f", scratch.directory]);
  });
  return { backend, scratch, folder, spec, open };
}
