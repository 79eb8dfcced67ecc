import { Context } from "@temporalio/activity";
import { ApplicationFailure, TemporalFailure } from "@temporalio/common";
import { errorMessage } from "../core/errors.ts";
import { privacyOf } from "../core/run/privacy.ts";
import type { EffectKind } from "../core/run/step.ts";
import { ToolIntent } from "../core/run/tool-call.ts";
import { type Head, headOf } from "../core/temporal/head.ts";
import { HANDED_OVER } from "../core/temporal/names.ts";
import type { Content, EffectRequest, Reference } from "../core/temporal/protocol.ts";
import { oneLine } from "../core/text.ts";
import type { Position } from "../store/trace/steps.ts";
import { awaitsClient } from "./agents/client-turn.ts";
import { DetailsReader } from "./details.ts";
import { diverge } from "./effects/diverge.ts";
import { intervene, type InterventionRequest } from "./effects/intervene.ts";
import { builtInTool } from "./effects/tools.ts";
import { exec } from "./exec.ts";
import { fire, type FiringRequest } from "./fire.ts";
import { admitted } from "./fleet/admission.ts";
import { reportStep } from "./fleet/metrics.ts";
import type { Runtime } from "./runtime.ts";
import { positionOf } from "./step/heads.ts";
import { perform, type StepRequest } from "./step/perform.ts";
import type { Load } from "./step/tool.ts";

export type Activities = ReturnType<typeof createActivities>;

type CodeRequest = EffectRequest & Content<ToolIntent> & { unlessWait?: boolean };

/** The names are in every recorded history, and are what Temporal's UI shows. */
export function createActivities(runtime: Runtime) {
  const activity = activityMaker(runtime);
  const details = new DetailsReader(runtime);
  const step = async (request: StepRequest, load: Load) => {
    const before = runtime.positions.get(request.runId);
    const position = await admitted(runtime, { load, signal: request.signal }, async (signal) => {
      const startedMs = performance.now();
      runtime.member.begun.set(request.runId, request.seq + 1);
      const reached = await perform(runtime, runtime.effects, { ...request, signal });
      if (reached.step.seq === request.seq + 1) reportStep(runtime, reached, performance.now() - startedMs);
      return reached;
    });
    return { position, head: await details.addIfNew(placed(runtime, position), before, position) };
  };
  const stepOf = (effect: EffectKind) =>
    activity(async ({ runId, seq, isWaiting }: EffectRequest & { isWaiting?: true }, signal) => {
      const idle = effect === "model" && (await awaitsClient(runtime, { runId, seq }));
      if (idle) return { ...placed(runtime, idle), awaitsClient: true as const };
      const load = isWaiting ? "wait" : effect === "compensate" ? "errand" : "work";
      return (await step({ runId, seq, effect, signal }, load)).head;
    });
  return {
    setup: stepOf("setup"),
    baseline: stepOf("baseline"),
    model: stepOf("model"),
    tool: stepOf("tool"),
    verify: stepOf("verify"),
    compensate: stepOf("compensate"),
    /**
     * An effect that a task's code asks for. The answer is the last link of the journal. With `unlessWait`, an effect
     * that only waits is not begun, and the answer says so.
     */
    effect: activity(
      async (
        { content, unlessWait, runId, seq }: CodeRequest,
        signal,
      ): Promise<{ head: Head; isWait?: true } & Partial<Reference>> => {
        const asked = ToolIntent.parse(content);
        const load = builtInTool(asked.tool)?.load ?? "work";
        if (unlessWait && load === "wait") return { head: headOf(await positionOf(runtime, runId)), isWait: true };
        const { head, position } = await step({ runId, seq, effect: "code", asked, signal }, load);
        const { journal } = position.state;
        return { head, ...(journal !== null && { stored: { kind: "last", hash: journal } }) };
      },
    ),
    /** Only an activity's result can bring content into a workflow. The codec does the reading. */
    read: (stored: Reference["stored"]): Promise<Reference> => Promise.resolve({ stored }),
    diverge: activity(async (request: EffectRequest & { reused: number }) =>
      arrive(runtime, await diverge(runtime, request)),
    ),
    intervene: activity(async (request: InterventionRequest) => {
      const before = runtime.positions.get(request.runId);
      const { position, ...result } = await intervene(runtime, request);
      return { ...result, head: await details.addIfNew(arrive(runtime, position), before, position) };
    }),
    loadHead: activity(async (runId: string) => {
      const position = await positionOf(runtime, runId);
      return details.add(headOf(position), position);
    }),
    fire: activity((request: FiringRequest, signal) => fire(runtime, request, signal)),
    exec: activity((id: string, signal) => exec(runtime, id, signal)),
  };
}

function placed(runtime: Runtime, position: Position): Head {
  const { member } = runtime;
  // A worker that is alone leaves its runs on the shared queue, where Temporal can hand it a step without a poll.
  const worker = member.hasCompany && !member.draining.aborted ? member.info.id : undefined;
  return { ...arrive(runtime, position), worker };
}

/** Notes a new head, and gives back what a run that has stopped no longer needs. */
function arrive(runtime: Runtime, position: Position): Head {
  const head = headOf(position);
  // What a sealed run knows must not outlive its erasure in this cache.
  if (privacyOf(position.state).keyId) runtime.positions.delete(position.run.id);
  else runtime.positions.set(position.run.id, position);
  // A short hold should not cost a restart of the services. Housekeeping releases the workspace of a long one.
  if (head.status !== "running" && head.status !== "waiting") {
    runtime.workspaces.release(position.run.id);
    runtime.agents.release(position.run.id);
  }
  return head;
}

/** Each costs Temporal a write, and on a busy worker every step lasts a second. More would delay a cancellation. */
const HEARTBEAT_MS = 2000;

/** Its activities heartbeat, which is how a dead worker is noticed and a cancellation arrives, and keep failures small. */
function activityMaker({ member }: Runtime) {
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
