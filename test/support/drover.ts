import { randomInt } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { connect, type Drover, type RunHandle } from "../../client/index.ts";
import { API_KEY, ROUTES, startModelServer } from "./model-server/index.ts";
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

interface Scenario {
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

/** One pixel. */
export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
);

export const edit = (path: string, old: string, text: string) => ({
  tool: "edit_file",
  args: { path, old, new: text },
});
export const read = (path: string, range = {}) => ({ tool: "read_file", args: { path, ...range } });

/** Waits for a truthy value, and returns it. */
export async function eventually(look, timeoutMs = 90_000) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(50)) {
    const value = await look();
    if (value) return value;
  }
  throw new Error(`Never came true: ${look}`);
}

/** A `sleep` that holds a command at a known point until the test ends it. Its odd length tells it from all others. */
export function hold() {
  const seconds = `900.${randomInt(1e12)}`;
  const pids = () =>
    readdirSync("/proc").flatMap((pid) => {
      try {
        return readFileSync(`/proc/${pid}/cmdline`, "utf8") === `sleep\0${seconds}\0` ? Number(pid) : [];
      } catch {
        return [];
      }
    });
  const reached = (count = 1) => eventually(() => pids().length >= count);
  return {
    command: `{ sleep ${seconds} || true; } 2>/dev/null`,
    pids,
    reached,
    gone: () => eventually(() => pids().length === 0),
    async release(count = 1) {
      await reached(count);
      for (const pid of pids()) process.kill(pid);
    },
  };
}

/** Waits for a hold other than the one that was last answered. */
export const held = (run: RunHandle<unknown>, previous?: { id: string }) =>
  eventually(async () => {
    const { pending } = await run.info();
    return pending?.id === previous?.id ? undefined : pending;
  });

/** A server that counts the outside actions of a run. */
export async function counter() {
  const posts = [];
  const server = createServer((request, response) => response.end(String(posts.push(request.url))));
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const { port } = server.address();
  return {
    posts,
    grants: { network: [`localhost:${port}`] },
    post: (path) => `curl -sS -d x localhost:${port}/${path}`,
    stop: () => server.close(),
  };
}

/** The standard output of a shell command on a step's files. */
export async function shell(run: RunHandle<unknown>, command: string, at?: number) {
  const { exitCode, stdout, stderr } = await run.exec(["bash", "-c", command], { at });
  if (exitCode !== 0) throw new Error(`\`${command}\` exited with ${exitCode}: ${stderr}`);
  return stdout;
}

/** What the model was told of each tool call. */
export async function answersOf(run: RunHandle<unknown>) {
  return (await stepsOf(run)).flatMap((step) => (step.kind === "tool" ? step.outcome.text : []));
}

/** The number of the first tool step whose intent holds this text. */
export async function seqOf(run: RunHandle<unknown>, text: string) {
  const step = (await stepsOf(run)).find(
    ({ kind, intent }) => kind === "tool" && JSON.stringify(intent).includes(text),
  );
  if (step === undefined) throw new Error(`No tool step mentions ${text}.`);
  return step.seq;
}

export const KEYS = { ANTHROPIC_API_KEY: API_KEY, OPENAI_API_KEY: API_KEY };
export const WIRE_MODELS = ["anthropic:claude-test", "openai:gpt-test", "chat:local"];

/** Strict model servers that last for a test file. Call it at the top level, and connect with `KEYS`. */
export function useModelServers() {
  const servers = [];
  afterAll(() => Promise.all(servers.map((server) => server.stop())));
  /** `task` holds the fields that point a scenario at the server. */
  return async (replies: Parameters<typeof startModelServer>[0], model = "anthropic:claude-test", routes = {}) => {
    const server = await startModelServer(replies, { ...ROUTES, ...routes });
    servers.push(server);
    const baseUrl = model.startsWith("anthropic:") ? server.env.ANTHROPIC_BASE_URL : server.env.OPENAI_BASE_URL;
    return { ...server, task: { model, modelOptions: { baseUrl }, turns: [] } };
  };
}

/** Replies that go by the conversation, so a retry or a fork gets the turn that is due. */
export const byTurn =
  (turns: Scenario["turns"]) =>
  ({ turn }) => ({ reasoning: `Thought ${turn}.`, calls: [turns[turn] ?? giveUp].flat() });
