import { Context } from "@temporalio/activity";
import { ApplicationFailure } from "@temporalio/common";
import { NO_SLOT } from "../../core/temporal/names.ts";
import type { Runtime } from "../runtime.ts";

/** How long a step waits for a slot on the worker that has its files, before it tries the others. */
const PATIENCE_MS = 3000;

/**
 * - `work` takes a slot.
 * - `errand` may wait for a step of another run, so with a slot it could keep that step from ever getting one.
 * - `wait` can last for days, and loses nothing by being begun again elsewhere.
 */
export type Load = "work" | "errand" | "wait";

/**
 * Runs a step once there is room for it. The slots are counted here and not by Temporal, whose own would fill up with
 * waits, and then keep even a cancellation out.
 */
export async function admitted<Result>(
  runtime: Runtime,
  { load, signal }: { load: Load; signal: AbortSignal },
  step: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const { member, slots } = runtime;
  member.draining.throwIfAborted();
  if (load === "errand") return step(signal);
  if (load === "wait") {
    using cut = abortedByAny([signal, member.draining]);
    return await step(cut.signal);
  }
  using _slot = await (slots.isFull ? queueForSlot(runtime, signal) : slots.take(signal));
  return await step(signal);
}

async function queueForSlot({ member, slots }: Runtime, signal: AbortSignal): Promise<Disposable> {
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
