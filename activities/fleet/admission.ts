import { Context } from "@temporalio/activity";
import { ApplicationFailure } from "@temporalio/common";
import { NO_SLOT } from "../../core/temporal/names.ts";
import type { Load } from "../step/tool.ts";
import type { Member } from "./member.ts";
import type { Slots } from "./slots.ts";

/** How long a step waits for a slot on the worker that has its files, before it tries the others. */
const PATIENCE_MS = 3000;

/**
 * Runs a step once there is room for it. The slots are counted here and not by Temporal, whose own would keep a
 * cancellation out of a full worker.
 */
export async function admitted<Result>(
  runtime: { member: Member; slots: Slots },
  { load, signal }: { load: Load; signal: AbortSignal },
  step: () => Promise<Result>,
): Promise<Result> {
  const { member, slots } = runtime;
  member.draining.throwIfAborted();
  if (load === "errand") return step();
  using _slot = await (slots.isFull ? queueForSlot(runtime, signal) : slots.take(signal));
  return await step();
}

async function queueForSlot(
  { member, slots }: { member: Member; slots: Slots },
  signal: AbortSignal,
): Promise<Disposable> {
  using cut = abortedByAny([signal, member.draining]);
  const passOn = () => {
    if (member.hasCompany)
      cut.abort(
        ApplicationFailure.create({
          message: "The worker has no free slot.",
          type: NO_SLOT,
          nonRetryable: true,
          category: "BENIGN",
        }),
      );
  };
  // A step from the shared queue has nothing on this worker to wait for.
  if (Context.current().info.taskQueue === member.info.taskQueue) passOn();
  const timer = setInterval(passOn, PATIENCE_MS);
  return await slots.take(cut.signal).finally(() => clearInterval(timer));
}

/** `AbortSignal.any` would leave a record of every step on a signal that lives as long as the worker. */
function abortedByAny(signals: AbortSignal[]): AbortController & Disposable {
  const controller = new AbortController();
  const abort = () => controller.abort(signals.find(({ aborted }) => aborted)?.reason);
  for (const signal of signals) signal.addEventListener("abort", abort);
  if (signals.some(({ aborted }) => aborted)) abort();
  const dispose = () => signals.forEach((signal) => signal.removeEventListener("abort", abort));
  return Object.assign(controller, { [Symbol.dispose]: dispose });
}
