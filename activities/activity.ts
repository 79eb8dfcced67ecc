import { Context } from "@temporalio/activity";
import { ApplicationFailure, TemporalFailure } from "@temporalio/common";
import { errorMessage } from "../core/errors.ts";
import { oneLine } from "../core/text.ts";
import { HANDED_OVER } from "../core/workflow-names.ts";
import type { Runtime } from "./runtime.ts";

/** Each costs Temporal a write, and on a busy worker every step lasts a second. More would delay a cancellation. */
const HEARTBEAT_MS = 2000;

/** Its activities heartbeat, which is how a dead worker is noticed and a cancellation arrives, and keep failures small. */
export function activityMaker({ member }: Runtime) {
  return <Input, Output>(work: (input: Input, signal: AbortSignal) => Promise<Output>) =>
    async (input: Input): Promise<Output> => {
      const context = Context.current();
      const heartbeat = context.info.isLocal ? undefined : setInterval(() => context.heartbeat(), HEARTBEAT_MS);
      try {
        return await work(input, context.cancellationSignal);
      } catch (error) {
        if (error instanceof ApplicationFailure) throw error;
        if (member.draining.aborted) {
          const message = "The worker is shutting down.";
          throw ApplicationFailure.create({ message, type: HANDED_OVER, nextRetryDelay: 1, category: "BENIGN" });
        }
        throw error instanceof TemporalFailure
          ? error
          : ApplicationFailure.retryable(oneLine(errorMessage(error), 1000));
      } finally {
        clearInterval(heartbeat);
      }
    };
}
