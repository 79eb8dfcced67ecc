import { Context } from "@temporalio/activity";
import { ApplicationFailure, TemporalFailure } from "@temporalio/common";
import { needsCompaction } from "../core/compaction.ts";
import { errorMessage } from "../core/errors.ts";
import { WAITING_TOOLS } from "../core/program.ts";
import { headOf } from "../core/progress.ts";
import type { Content, EffectRequest, Head, Reference } from "../core/protocol.ts";
import type { EffectKind } from "../core/step.ts";
import { oneLine } from "../core/text.ts";
import { ToolIntent } from "../core/tools.ts";
import { exec } from "./exec.ts";
import { fire, type FiringRequest } from "./fire.ts";
import type { Runtime } from "./runtime.ts";
import { diverge } from "./steps/diverge.ts";
import { effectOf } from "./steps/effects.ts";
import { arrive, positionOf } from "./steps/heads.ts";
import { intervene, type InterventionRequest } from "./steps/intervene.ts";
import { perform } from "./steps/perform.ts";

const HEARTBEAT_MS = 1000;

export type Activities = ReturnType<typeof createActivities>;

/** The names are in every recorded history, and are what Temporal's UI shows. */
export function createActivities(runtime: Runtime) {
  const effect = (kind: EffectKind) =>
    activity(async (request: EffectRequest, signal) =>
      arrive(runtime, await perform(runtime, effectOf(kind), { runId: request.runId, seq: request.seq, signal })),
    );
  return {
    setup: effect("setup"),
    baseline: effect("baseline"),
    /** Whether the conversation must first be compacted depends on the model's window, which a head does not know. */
    model: activity(async ({ runId, seq }: EffectRequest, signal) => {
      const { run, state } = await positionOf(runtime, runId, seq);
      const kind = needsCompaction(state, run.spec) ? "compact" : "model";
      return arrive(runtime, await perform(runtime, effectOf(kind), { runId, seq, signal }));
    }),
    tool: effect("tool"),
    verify: effect("verify"),
    compensate: effect("compensate"),
    /**
     * An effect that a task's code asks for. The answer is the last link of the journal. With `unlessWait`, an effect
     * that only waits is not begun, and the answer says so.
     */
    effect: activity(
      async (
        { content, unlessWait, ...request }: EffectRequest & Content<ToolIntent> & { unlessWait?: boolean },
        signal,
      ): Promise<{ head: Head; isWait?: true } & Partial<Reference>> => {
        const asked = ToolIntent.parse(content);
        if (unlessWait && WAITING_TOOLS.has(asked.tool))
          return { head: headOf(await positionOf(runtime, request.runId)), isWait: true };
        const position = await perform(runtime, effectOf(asked.tool === "finish" ? "verify" : "tool"), {
          ...request,
          asked,
          signal,
        });
        const { journal } = position.state;
        return {
          head: arrive(runtime, position),
          ...(journal !== null && { stored: { kind: "last", hash: journal } }),
        };
      },
    ),
    /** Only an activity's result can bring content into a workflow. The codec does the reading. */
    read: (stored: Reference["stored"]): Promise<Reference> => Promise.resolve({ stored }),
    diverge: activity(async (request: EffectRequest & { reused: number }) =>
      arrive(runtime, await diverge(runtime, request)),
    ),
    intervene: activity((request: InterventionRequest) => intervene(runtime, request)),
    loadHead: activity(async (runId: string) => headOf(await positionOf(runtime, runId))),
    fire: activity((request: FiringRequest, signal) => fire(runtime, request, signal)),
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
