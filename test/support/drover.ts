import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { connect, type Drover, type RunHandle } from "../../client/index.ts";
import { scratch, sharedEnv } from "./shared-stack.ts";

export const CLI = fileURLToPath(new URL("../../dist/client/cli/main.js", import.meta.url));

/** Runs the built CLI as a user would, on the shared stack unless `env` names another home. It never throws. */
export function cli(args: string[], { cwd = scratch(), env = {} }: { cwd?: string; env?: NodeJS.ProcessEnv } = {}) {
  return execa(process.execPath, [CLI, ...args], {
    cwd,
    env: { ...sharedEnv, ...env },
    stdin: "ignore",
    reject: false,
  });
}

export async function cliJson(args: string[], options?: Parameters<typeof cli>[1]) {
  return JSON.parse((await cli(["--json", ...args], options)).stdout);
}

/** One SDK connection for a test file. Call it at the top level. */
export function useDrover(env: NodeJS.ProcessEnv = {}) {
  let connection: Promise<Drover> | undefined;
  afterAll(async () => (await connection)?.close());
  const drover = () => (connection ??= connect({ env: { ...sharedEnv, ...env } }));

  /** Starts a scripted run. A turn is one call, or an array of calls. */
  async function start({ files = {}, workspace = scratch(files), turns, ...task }: Scenario) {
    const run = await (await drover()).start({ prompt: "Do the task.", model: script(turns), ...task }, { workspace });
    return { run, workspace };
  }

  /** The same, and waits until it ends or pauses. */
  async function play(scenario: Scenario) {
    const { run, workspace } = await start(scenario);
    const info = await run.result();
    const steps = await stepsOf(run);
    return {
      run,
      workspace,
      info,
      steps,
      results: steps.flatMap((step) => (step.kind === "tool" ? [step.outcome] : [])),
    };
  }
  return { drover, start, play };
}

export interface Call {
  tool: string;
  args?: unknown;
}

export interface Scenario {
  files?: Record<string, string | Buffer>;
  workspace?: string;
  turns: (Call | Call[])[];
  /** Any field of a task. */
  [field: string]: unknown;
}

export function script(turns: Scenario["turns"]) {
  const content = JSON.stringify({ turns: turns.map((calls) => ({ calls: [calls].flat() })) });
  return `script:${join(scratch({ "script.json": content }), "script.json")}`;
}

export async function stepsOf(run: RunHandle<unknown>) {
  const steps = [];
  for await (const step of run.steps({ until: "now" })) steps.push(step);
  return steps;
}

export const bash = (command: string, timeoutSeconds?: number) => ({ tool: "bash", args: { command, timeoutSeconds } });
export const write = (path: string, content: string) => ({ tool: "write_file", args: { path, content } });
export const prove = { tool: "prove" };
export const finish = (summary = "Done.", output?: unknown) => ({ tool: "finish", args: { summary, output } });
export const giveUp = { tool: "give_up", args: { reason: "That is all." } };

/** A plan with a step for each check; a string is a command. By default it promises a file named `done`. */
export function plan(...checks: (string | object)[]) {
  const steps = (checks.length > 0 ? checks : [{ type: "file", path: "done" }]).map((check, index) => ({
    id: `step-${index + 1}`,
    goal: "The check passes.",
    check: typeof check === "string" ? { type: "command", run: check } : check,
  }));
  return { tool: "commit_plan", args: { steps } };
}

/** Keeps the promise of the default plan, and finishes. */
export const wrapUp = [write("done", ""), prove, finish()];
