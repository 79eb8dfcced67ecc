import { execa } from "execa";
import { junitFilesOf, keepingHooks, PRINT_WRITTEN, withHooks } from "../../../activities/gate/runners/commands.ts";
import { readResults } from "../../../activities/gate/runners/results.ts";
import { scratch } from "../../support/shared-stack.ts";

interface Options {
  report?: string;
  only?: string[];
  isControl?: boolean;
  env?: NodeJS.ProcessEnv;
}

/** Runs a real runner as the gate does, but for the sandbox. `lines` has each result, such as "passed adds". */
export async function runHooked(cwd: string, command: string, { report, env: more, ...options }: Options = {}) {
  const { PATH, HOME, RUSTUP_HOME } = process.env;
  const python = { PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1", PYTHONDONTWRITEBYTECODE: "1" };
  const env = { PATH, HOME, RUSTUP_HOME, TMPDIR: scratch(), ...python, ...more };
  const start = ([file, ...args]: string[]) =>
    execa(file!, args, { cwd, env, extendEnv: false, reject: false, stdin: "ignore" });
  const files = junitFilesOf(command, report);
  if (files) await start(files.clear);
  const hooked = withHooks(["bash", "-c", keepingHooks(command)], { command, ...options });
  const { stdout, stderr, exitCode } = await start(hooked);
  const printed = `${stdout}\n${stderr}`;
  if (exitCode === 127) throw new Error(`Install the program that this test runs, and put it on PATH: ${printed}`);
  const [junit, written] = [files && (await start(files.print)).stdout, (await start(PRINT_WRITTEN)).stdout];
  const results = readResults({ command, stdout, stderr, written, junit, hasReport: report !== undefined });
  const lines = [
    ...(results.report?.tests.map(({ name, outcome }) => `${outcome} ${name}`) ?? []),
    ...(results.report?.unloaded.map((file) => `unloaded ${file}`) ?? []),
  ];
  return { ...results, printed, exitCode, lines: lines.sort() };
}
