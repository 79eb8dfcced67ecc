import { totalmem } from "node:os";
import { LRUCache } from "lru-cache";
import { MODEL_VARIABLES } from "../../core/model/access.ts";
import { RefusedError } from "../../core/errors.ts";
import { BUCKET_SECRETS, OWN_VARIABLES } from "../../core/sandbox/grants.ts";
import type { Program } from "../../core/task/program.ts";
import { Task } from "../../core/task/task.ts";
import { oneLine } from "../../core/text.ts";
import { sizeBytes } from "../../core/units.ts";
import { digest } from "../../store/blobs/hash.ts";
import { readProgram } from "../../store/programs.ts";
import type { StepContext } from "../step/context.ts";
import { type Listener, type Reply, ToolProcess } from "../tool-process/process.ts";
import type { Request } from "../tool-process/protocol.ts";

// A task's file is the owner's code, and the worker never runs it in its own process.

const DEFAULT_MEMORY_BYTES = Math.min(2 * 2 ** 30, totalmem() / 4);
/** A limit that suits a command may be less than Node itself needs. */
const MIN_MEMORY_BYTES = 256 * 2 ** 20;
/** Packages can be slow to load, however quick a tool is. */
const MIN_LOAD_MS = 10_000;
/** A kept process that takes longer over `first` is busy with what an earlier call has left running. */
const KEPT_ANSWER_MS = 2000;
const DESCRIBE_MS = 60_000;
const MAX_LOGGED_LENGTH = 64 * 1024;
/** No secret is longer. */
const CUT_MARGIN = 32 * 1024;

export interface OpenProgram extends Disposable {
  /** To the first request, or else the failure to load the file. */
  reply: Reply;
  ask: (request: Request) => Promise<Reply>;
}

/** The run's process, with its file loaded. `first` is asked of it, and must be harmless to ask twice. */
export async function openProgram(
  context: StepContext,
  { code, path }: Program,
  { first, timeoutMs }: { first: Request; timeoutMs: number },
): Promise<OpenProgram> {
  const { store, draft, worker, position, signal } = context;
  const [env, listener] = await Promise.all([context.secrets.forTools(), listenerOf(context)]);
  const { memory } = draft.state.limits;
  const memoryBytes = memory === undefined ? DEFAULT_MEMORY_BYTES : Math.max(sizeBytes(memory), MIN_MEMORY_BYTES);
  const setup = digest({ code, path, env, memoryBytes });
  const opened = (running: ToolProcess, reply: Reply): OpenProgram => ({
    reply,
    ask: (request) => running.ask(request, { timeoutMs, signal }),
    [Symbol.dispose]: () => worker.toolProcesses.keep(position.run.id, running, setup),
  });

  const kept = worker.toolProcesses.take(position.run.id, setup);
  if (kept) {
    kept.listener = listener;
    const reply = await kept.ask(first, { timeoutMs: KEPT_ANSWER_MS, signal });
    if (kept.isUsable) return opened(kept, reply);
    await kept.stop();
  }
  const source = String((await readProgram(store, code)) ?? "");
  const running = await ToolProcess.start({ env: inheritedVariables(context), memoryBytes }, signal);
  running.listener = listener;
  const limits = { timeoutMs: Math.max(timeoutMs, MIN_LOAD_MS), signal };
  const loaded = await running.ask({ type: "load", source, path, env }, limits);
  if ("json" in loaded) return opened(running, await running.ask(first, limits));
  await running.stop();
  return opened(running, { ...loaded, message: `${path} could not be loaded. ${loaded.message}` });
}

/** The worker's, as proxies and cloud libraries need them. Not Drover's own, nor those that a task must name to get. */
function inheritedVariables({ worker: { settings, workerSettings } }: StepContext): NodeJS.ProcessEnv {
  const isWithheld = (name: string) =>
    OWN_VARIABLES.test(name) ||
    Object.values(MODEL_VARIABLES).some(({ apiKey }) => apiKey === name) ||
    name === "PGPASSWORD" ||
    (settings.bucket !== undefined && BUCKET_SECRETS.test(name)) ||
    workerSettings.sharedVariables.includes(name);
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !isWithheld(name)));
}

async function listenerOf({ worker, position, draft, secrets }: StepContext): Promise<Listener> {
  const [redactor, { privacy, seq }, runId] = [await secrets.redactor(), draft, position.run.id];
  const { log, toolProcesses } = worker;
  const inTheOpen = (text: string | undefined) => privacy.inTheOpen(text, undefined);
  return {
    printed(text, isCut) {
      const clean = redactor.text(text);
      const end = Math.min(MAX_LOGGED_LENGTH, isCut ? Math.max(clean.length - CUT_MARGIN, 0) : Infinity);
      log.info({ runId, seq, text: inTheOpen(clean.slice(0, end)), isCut: end < clean.length }, "a tool printed");
    },
    failedLate(failure, callSeq) {
      const { message, stack = message } = redactor.json(failure);
      const error = inTheOpen(stack.slice(0, MAX_LOGGED_LENGTH));
      log.warn({ runId, seq: callSeq, error }, "a tool failed after it had returned");
      const what = callSeq === undefined ? "the task's file" : `the call of step ${callSeq}`;
      toolProcesses.addNote(runId, `Something that ${what} left running has since failed: ${oneLine(message, 500)}`);
    },
  };
}

const described = new LRUCache<string, { task: Task | null }>({ max: 100 });

/** The task that the program's file exports under this name, if there is one. */
export async function exportedTask(context: StepContext, program: Program, name: string): Promise<Task | undefined> {
  const { code, path, scripts } = program;
  const key = JSON.stringify([code, path, name]);
  const { task } = described.get(key) ?? { task: await describe(context, program, name) };
  described.set(key, { task });
  return task?.program && { ...task, program: { ...task.program, code, path, scripts } };
}

async function describe(context: StepContext, program: Program, name: string): Promise<Task | null> {
  const first = { type: "describe", export: name } as const;
  using opened = await openProgram(context, program, { first, timeoutMs: DESCRIBE_MS });
  const { reply } = opened;
  if ("json" in reply) return Task.nullable().parse(JSON.parse(reply.json));
  throw new RefusedError(reply.message);
}
