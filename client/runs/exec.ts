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
  { run, step }: Position,
  argv: string[],
  options: ExecOptions & { tree?: Hash },
): Promise<{ exitCode: number; stdout: Buffer; stderr: Buffer }> {
  const { store } = context;
  const taskQueue = await queueOf(store, run.id);
  const id = `exec-${randomUUID()}`;
  const kept: Record<"stdout" | "stderr", Buffer[]> = { stdout: [], stderr: [] };
  const onOutput = options.onOutput ?? ((stream, chunk) => void kept[stream].push(chunk));
  const command = { tree: options.tree, argv: parseInput(Argv, argv, "The command") };
  await createExec(store, id, { runId: run.id, seq: step.seq, ...command });
  using changes = await context.notifications.subscribe(id);
  const handle = await (await context.temporal()).workflow.start("exec", { workflowId: id, taskQueue });
  const pulsing = setInterval(() => void pulse(store, id).catch(() => {}), 1000);
  let isOver = false;
  const result = handle.result().finally(() => (isOver = true));
  try {
    for (let wasOver = false; !wasOver;) {
      await Promise.race([changes.changed(), result.catch(() => {})]);
      options.signal?.throwIfAborted();
      wasOver = isOver;
      for (const { stream, content } of await takeChunks(store, id)) await onOutput(stream, content);
    }
    const exitCode = z.number().parse(await result.catch(explain));
    return { exitCode, stdout: Buffer.concat(kept.stdout), stderr: Buffer.concat(kept.stderr) };
  } finally {
    clearInterval(pulsing);
    if (!isOver) await handle.cancel().catch(() => {});
    await deleteExec(store, id);
  }
}

function explain(error: unknown): never {
  let cause = error;
  while (cause instanceof Error && cause.cause) cause = cause.cause;
  throw new RefusedError(`The command did not finish: ${errorMessage(cause)}`, { cause: error });
}
