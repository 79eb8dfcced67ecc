import { setTimeout } from "node:timers/promises";
import { ApplicationFailure } from "@temporalio/common";
import { claimExec, deleteExec, readPulse, sendChunk, unreadChunks } from "../store/execs.ts";
import type { Store } from "../store/store.ts";
import { findRun } from "../store/trace/runs.ts";
import { positionAt } from "../store/trace/steps.ts";
import { tryHunks } from "./gate/hunks/try-hunks.ts";
import type { Runtime } from "./runtime.ts";
import { StepContext } from "./step/context.ts";
import { startedIn } from "./workspace/bash.ts";

const MAX_UNREAD_CHUNKS = 64;
const PULSE_CHECK_MS = 10_000;

/** Runs the owner's command on a scratch copy of a step, with that step's services up. Returns its exit code. */
export async function exec(runtime: Runtime, id: string, cancelled: AbortSignal): Promise<number> {
  await using errand = await claim(runtime, id, cancelled);
  const { request, send } = errand;
  const { draft, files, signal } = errand.context;
  const services = request.tree || draft.state.next.type === "setup" ? [] : await draft.services();
  return await files.withScratchCopy({ tree: request.tree ?? draft.tree, network: false }, async (copy) => {
    const { problems } = await copy.startServices(services, signal);
    for (const problem of problems) await send("stderr", Buffer.from(`${problem}\n`));
    const { exitCode } = await copy.mount.sandbox.run({
      argv: request.tree ? request.argv : startedIn(copy.folder, request.argv),
      signal,
      keepBytes: 0,
      onOutput: send,
      limits: copy.limits,
    });
    return exitCode;
  });
}

/** Tries a step's files without each of their hunks. Each chunk of its output is JSON: progress, and then the report. */
export async function hunks(runtime: Runtime, id: string, cancelled: AbortSignal): Promise<void> {
  await using errand = await claim(runtime, id, cancelled);
  const { context, request } = errand;
  const send = (message: object) => errand.send("stdout", Buffer.from(JSON.stringify(message)));
  const [budgetMs] = request.argv.map(Number);
  const report = await tryHunks(context, { budgetMs, onProgress: send });
  await send(context.draft.privacy.mask(await context.secrets.redact(report)));
}

/** Takes a client's request from the store. Disposing of it waits until all its output is there. */
async function claim(runtime: Runtime, id: string, cancelled: AbortSignal) {
  const { store } = runtime;
  const request = await claimExec(store, id);
  const run = request && (await findRun(store, request.runId));
  if (!request || !run) throw ApplicationFailure.nonRetryable("The store has no such command.", "UnknownExec");
  const at = await positionAt(store, run, request.seq);
  const client = watchClient(store, id);
  const signal = AbortSignal.any([cancelled, client.gone]);

  let position = 0;
  let sent = Promise.resolve();
  const send = (stream: "stdout" | "stderr", content: Buffer) =>
    (sent = sent.then(async () => {
      await sendChunk(store, id, { position: ++position, stream, content });
      if (position % MAX_UNREAD_CHUNKS === 0) await waitForReader(store, id, signal);
    }));
  const context = new StepContext(runtime, at, { signal });
  return { request, context, send, [Symbol.asyncDispose]: () => sent.finally(() => client[Symbol.dispose]()) };
}

/** Holds the command back, so that a slow reader does not make the database a buffer without bounds. */
async function waitForReader(store: Store, id: string, signal: AbortSignal): Promise<void> {
  while ((await unreadChunks(store, id)) > MAX_UNREAD_CHUNKS) await setTimeout(20, undefined, { signal });
}

/** A client that is killed cancels nothing, and its command must not run for ever. */
function watchClient(store: Store, id: string): { gone: AbortSignal } & Disposable {
  const gone = new AbortController();
  let last: number | undefined = -1;
  const look = async () => {
    const pulse = await readPulse(store, id);
    if (pulse !== last) return void (last = pulse);
    gone.abort(new Error("The command's client has gone."));
    await deleteExec(store, id);
  };
  const timer = setInterval(() => void look().catch(() => {}), PULSE_CHECK_MS);
  return { gone: gone.signal, [Symbol.dispose]: () => clearInterval(timer) };
}
