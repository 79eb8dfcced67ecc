import { Context } from "@temporalio/activity";
import { ApplicationFailure, TemporalFailure } from "@temporalio/common";
import { errorMessage } from "../core/errors.ts";
import { headOf } from "../core/progress.ts";
import type { EffectRequest } from "../core/protocol.ts";
import { oneLine } from "../core/text.ts";
import { exec } from "./exec.ts";
import type { Runtime } from "./runtime.ts";
import { intervene, type InterventionRequest } from "./steps/intervene.ts";
import { modelEffect } from "./steps/model.ts";
import { perform, positionOf } from "./steps/perform.ts";
import { baselineEffect, setupEffect } from "./steps/preparation.ts";
import { toolEffect, verifyEffect } from "./steps/tool.ts";

const HEARTBEAT_MS = 1000;

export type Activities = ReturnType<typeof createActivities>;

/** The names are in every recorded history, and are what Temporal's UI shows. */
export function createActivities(runtime: Runtime) {
  return {
    setup: activity((request: EffectRequest, signal) => perform(runtime, setupEffect, { ...request, signal })),
    baseline: activity((request: EffectRequest, signal) => perform(runtime, baselineEffect, { ...request, signal })),
    model: activity((request: EffectRequest, signal) => perform(runtime, modelEffect, { ...request, signal })),
    tool: activity((request: EffectRequest, signal) => perform(runtime, toolEffect, { ...request, signal })),
    verify: activity((request: EffectRequest, signal) => perform(runtime, verifyEffect, { ...request, signal })),
    intervene: activity((request: InterventionRequest) => intervene(runtime, request)),
    loadHead: activity(async (runId: string) => headOf(await positionOf(runtime, runId))),
    exec: activity((id: string, signal) => exec(runtime, id, signal)),
  };
}

/** Heartbeats, which is how a dead worker is noticed and a cancellation arrives, and keeps failures small. */
function activity<Input, Output>(
  work: (input: Input, signal: AbortSignal) => Promise<Output>,
): (input: Input) => Promise<Output> {
  return async (input) => {
    const context = Context.current();
    const heartbeat = setInterval(() => context.heartbeat(), HEARTBEAT_MS);
    try {
      return await work(input, context.cancellationSignal);
    } catch (error) {
      throw error instanceof TemporalFailure ? error : ApplicationFailure.retryable(oneLine(errorMessage(error), 1000));
    } finally {
      clearInterval(heartbeat);
    }
  };
}
