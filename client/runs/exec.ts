import { randomUUID } from "node:crypto";
import { z } from "zod";
import { errorMessage, RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { parseInput } from "../../core/parse.ts";
import { createExec, deleteExec, pulse, takeChunks } from "../../store/execs.ts";
import type { Position } from "../../store/trace/steps.ts";
import { queueOf } from "../../store/workers.ts";
import type { ClientContext } from "../context.ts";

export interface ExecOptions {
  /** Default: the head. */
  at?: number;
  /** Gets the output as it comes, which is then not kept in the result. A returned promise holds the command back. */
  onOutput?: (stream: "stdout" | "stderr", chunk: Buffer) => void | Promise<void>;
  signal?: AbortSignal;
}

export interface ExecResult {
  exitCode: number;
  stdout: string;
  stderr: string;
}

const Argv = z.array(z.string().regex(/^[^\0]*$/, "must not hold a NUL character")).min(1, "must not be empty");

/** With `tree`, the command has those files in place of the step's, starts at their top, and has no services. */
export async function execAt(
  context: ClientContext,
  position: Position,
  argv: string[],
  options: ExecOptions & { tree?: Hash },
): Promise<{ exitCode: number; stdout: Buffer; stderr: Buffer }> {
  const kept: Record<"stdout" | "stderr", Buffer[]> = { stdout: [], stderr: [] };
  const result = await onWorker(context, position, {
    ...options,
    workflow: "exec",
    argv: parseInput(Argv, argv, "The command"),
    onOutput: options.onOutput ?? ((stream, chunk) => void kept[stream].push(chunk)),
  });
  return { exitCode: z.number().parse(result), stdout: Buffer.concat(kept.stdout), stderr: Buffer.concat(kept.stderr) };
}

interface Errand extends Pick<ExecOptions, "signal"> {
  workflow: "exec" | "hunks";
  argv: string[];
  tree?: Hash;
  onOutput: NonNullable<ExecOptions["onOutput"]>;
}

/** Has a worker do something with a step's files that is no step, and passes on its output. Returns its result. */
export async function onWorker(context: ClientContext, { run, step }: Position, errand: Errand): Promise<unknown> {
  const { store } = context;
  const { workflow, argv, tree, signal, onOutput } = errand;
  await context.requireWorker();
  const taskQueue = await queueOf(store, run.id);
  const id = `${workflow}-${randomUUID()}`;
  await createExec(store, id, { runId: run.id, seq: step.seq, argv, tree });
  using changes = await context.follow(id);
  const handle = await (await context.temporal()).workflow.start(workflow, { workflowId: id, taskQueue });
  const pulsing = setInterval(() => void pulse(store, id).catch(() => {}), 1000);
  let isOver = false;
  const result = handle.result().finally(() => (isOver = true));
  try {
    for (let wasOver = false; !wasOver;) {
      await Promise.race([changes.changed(), result.catch(() => {})]);
      signal?.throwIfAborted();
      wasOver = isOver;
      for (const { stream, content } of await takeChunks(store, id)) await onOutput(stream, content);
    }
    return await result.catch(explain);
  } finally {
    clearInterval(pulsing);
    if (!isOver) await handle.cancel().catch(() => {});
    // The command has run, whether or not this is tidied.
    await deleteExec(store, id).catch(() => {});
  }
}

function explain(error: unknown): never {
  let cause = error;
  while (cause instanceof Error && cause.cause) cause = cause.cause;
  throw new RefusedError(`The command did not finish: ${errorMessage(cause)}`, { cause: error });
}
