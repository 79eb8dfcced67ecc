import { Context } from "@temporalio/activity";
import { ApplicationFailure, TemporalFailure } from "@temporalio/common";
import { errorMessage } from "../core/errors.ts";
import { privacyOf } from "../core/run/privacy.ts";
import type { EffectKind } from "../core/run/step.ts";
import { WAITING_TOOLS } from "../core/task/program.ts";
import { type Head, headOf } from "../core/temporal/head.ts";
import { HANDED_OVER } from "../core/temporal/names.ts";
import { Calls, type Content, type EffectRequest, type Reference, type Waiting } from "../core/temporal/protocol.ts";
import { oneLine } from "../core/text.ts";
import { readQueue } from "../store/trace/queue.ts";
import type { Position } from "../store/trace/steps.ts";
import { awaitsClient } from "./agents/turn.ts";
import { DetailsReader } from "./details.ts";
import { diverge } from "./effects/diverge.ts";
import { intervene, type InterventionRequest, takeQueue } from "./effects/intervene.ts";
import { builtInTool } from "./effects/tools.ts";
import { chooseCall } from "./effects/waits.ts";
import { exec } from "./exec.ts";
import { fire, type FiringRequest } from "./fire.ts";
import { admitted } from "./fleet/admission.ts";
import { reportStep } from "./fleet/metrics.ts";
import type { Runtime } from "./runtime.ts";
import { positionOf } from "./step/heads.ts";
import { perform, type StepRequest } from "./step/perform.ts";
import type { Load } from "./step/tool.ts";

export type Activities = ReturnType<typeof createActivities>;

/** The names are in every recorded history, and are what Temporal's UI shows. */
export function createActivities(runtime: Runtime) {
  const activity = activityMaker(runtime);
  const details = new DetailsReader(runtime);
  const step = async (request: StepRequest, load: Load) => {
    const before = runtime.positions.get(request.runId);
    const position = await admitted(runtime, { load, signal: request.signal }, async () => {
      const startedMs = performance.now();
      runtime.member.begun.set(request.runId, request.seq + 1);
      const reached = await perform(runtime, runtime.effects, request);
      if (reached.step.seq === request.seq + 1) reportStep(runtime, reached, performance.now() - startedMs);
      return reached;
    });
    return { position, head: await details.addIfNew(placed(runtime, position), before, position) };
  };
  const stepOf = (effect: EffectKind) =>
    activity(
      async ({ runId, seq, isWaiting }: EffectRequest & { isWaiting?: true }, signal): Promise<Head & Waiting> => {
        const idle = effect === "model" && (await awaitsClient(runtime, { runId, seq }));
        if (idle) return { ...placed(runtime, idle), waiting: {} };
        const chosen = isWaiting && (await chooseCall(runtime, { runId, seq }, { waits: [{}] }));
        if (chosen && "waiting" in chosen) return { ...placed(runtime, chosen.position), waiting: chosen.waiting };
        return (await step({ runId, seq, effect, signal }, isWaiting || effect === "compensate" ? "errand" : "work"))
          .head;
      },
    );
  const stepIn = async <Result extends { position: Position }>(runId: string, act: () => Promise<Result>) => {
    const before = runtime.positions.get(runId);
    const { position, ...result } = await act();
    return { ...result, head: await details.addIfNew(arrive(runtime, position), before, position) };
  };
  return {
    setup: stepOf("setup"),
    baseline: stepOf("baseline"),
    model: stepOf("model"),
    tool: stepOf("tool"),
    verify: stepOf("verify"),
    compensate: stepOf("compensate"),
    /** One of the calls that a task's code has made. The answer is the last link of the journal. */
    effect: activity(
      async (
        { content, runId, seq }: EffectRequest & Content<Calls> & { keyId?: string },
        signal,
      ): Promise<{ head: Head; isWait?: true } & Waiting & Partial<Reference>> => {
        const calls = Calls.parse(content);
        // 0.1.0 asked for a wait as for any effect. Its workflow then asks again, as today's does.
        if ("tool" in calls && WAITING_TOOLS.has(calls.tool))
          return { head: headOf(await positionOf(runtime, runId)), isWait: true };
        const waits = "waits" in calls ? calls.waits.map(({ asked, ...wait }) => ({ asked, wait })) : [];
        const chosen = await chooseCall(
          runtime,
          { runId, seq },
          { waits, other: "waits" in calls ? calls.other : calls },
        );
        if ("waiting" in chosen) return { head: placed(runtime, chosen.position), waiting: chosen.waiting };
        const load = builtInTool(chosen.asked?.tool ?? "")?.load ?? "work";
        const { head, position } = await step({ runId, seq, effect: "code", ...chosen, signal }, load);
        const { journal } = position.state;
        return { head, ...(journal !== null && { stored: { kind: "last", hash: journal } }) };
      },
    ),
    /** Only an activity's result can bring content into a workflow. The codec does the reading. */
    read: (stored: Reference["stored"]): Promise<Reference> => Promise.resolve({ stored }),
    diverge: activity(async (request: EffectRequest & { reused: number }) =>
      arrive(runtime, await diverge(runtime, request)),
    ),
    intervene: activity((request: InterventionRequest) => stepIn(request.runId, () => intervene(runtime, request))),
    dequeue: activity((runId: string) =>
      stepIn(runId, async () => ({
        position: (await takeQueue(runtime, runId)) ?? (await positionOf(runtime, runId)),
      })),
    ),
    loadHead: activity(async (runId: string) => {
      const [position, queue] = await Promise.all([positionOf(runtime, runId), readQueue(runtime.store, [runId], 1)]);
      return { ...(await details.add(headOf(position), position)), hasQueue: queue.length > 0 || undefined };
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
