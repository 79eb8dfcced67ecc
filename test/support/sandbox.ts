import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { Launcher } from "../../activities/sandbox/index.ts";

/** A name that ends in a slash is a folder. A text that starts with #! is executable. */
export function writeFiles(directory, files) {
  mkdirSync(directory, { recursive: true });
  for (const [name, text] of Object.entries(files)) {
    const path = join(directory, name);
    mkdirSync(name.endsWith("/") ? path : dirname(path), { recursive: true });
    if (!name.endsWith("/")) writeFileSync(path, text, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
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

/** One launcher and one scratch folder for a test file. Sandboxes are closed after each test. */
export function useSandboxes() {
  const scratch = { directory: "", options: undefined, launcher: undefined };
  const opened = [];
  const folder = (files = {}) => writeFiles(mkdtempSync(join(scratch.directory, "f-")), files);
  const spec = ({
    files = {},
    lowerDirectories = [folder({ "workspace/": "", "home/": "", "git/": "", ...files })],
    upperDirectory = folder(),
    workDirectory = folder(),
    ...changes
  } = {}) => ({
    files: { type: "overlay", lowerDirectories, upperDirectory, workDirectory },
    tmpDirectory: folder(),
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
    scratch.options = { cacheDirectory: join(scratch.directory, "cache"), stateDirectory };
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
