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
import { hasQueue } from "../store/trace/queue.ts";
import type { Position } from "../store/trace/steps.ts";
import { awaitsClient } from "./agents/turn.ts";
import { DetailsReader } from "./details.ts";
import { diverge } from "./effects/diverge.ts";
import { intervene, type InterventionRequest, takeQueue } from "./effects/intervene.ts";
import { builtInTool } from "./effects/tools.ts";
import { type Candidates, chooseCall } from "./effects/waits.ts";
import { exec, hunks } from "./exec.ts";
import { fire, type FiringRequest } from "./fire.ts";
import { admit } from "./fleet/slots.ts";
import { reportStep } from "./fleet/telemetry.ts";
import type { Runtime } from "./runtime.ts";
import { positionOf } from "./step/heads.ts";
import { perform, type StepRequest } from "./step/perform.ts";

export type Activities = ReturnType<typeof createActivities>;

/** The names are in every recorded history, and are what Temporal's UI shows. */
export function createActivities(runtime: Runtime) {
  const activity = activityMaker(runtime);
  const details = new DetailsReader(runtime);
  const { member, positions, slots } = runtime;
  /** Takes the step of whichever call is due, unless the run must go on waiting. */
  const step = async (
    request: StepRequest,
    calls: Candidates,
  ): Promise<{ head: Head; position?: Position } & Waiting> => {
    const { runId, seq, effect, signal } = request;
    member.draining.throwIfAborted();
    if (calls.waits.length > 0) member.begun.set(runId, seq + 1);
    const call = await chooseCall(runtime, request, calls);
    if ("waiting" in call) return { head: headOnWorker(runtime, call.position), waiting: call.waiting };
    const isErrand =
      effect === "compensate" || calls.waits.includes(call) || builtInTool(call.asked?.tool ?? "")?.load === "errand";
    using _slot = isErrand ? undefined : await admit(slots, member, signal);
    const [before, startedMs] = [positions.get(runId), performance.now()];
    member.begun.set(runId, seq + 1);
    const position = await perform(runtime, runtime.effects, { ...request, ...call });
    if (position.step.seq === seq + 1) reportStep(runtime, position, performance.now() - startedMs);
    return { position, head: await details.addIfNew(headOnWorker(runtime, position), before, position) };
  };
  const stepOf = (effect: EffectKind) =>
    activity(async ({ runId, seq, isWaiting }: EffectRequest & { isWaiting?: true }, signal) => {
      const idle = effect === "model" && (await awaitsClient(runtime, { runId, seq }));
      if (idle) return { ...headOnWorker(runtime, idle), waiting: {} };
      const { head, waiting } = await step({ runId, seq, effect, signal }, { waits: isWaiting ? [{}] : [] });
      return { ...head, waiting };
    });
  const stepIn = async <Result extends { position: Position }>(runId: string, act: () => Promise<Result>) => {
    const before = positions.get(runId);
    const { position, ...result } = await act();
    return { ...result, head: await details.addIfNew(noteHead(runtime, position), before, position) };
  };
  return {
    setup: stepOf("setup"),
    baseline: stepOf("baseline"),
    change: stepOf("change"),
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
        const request = { runId, seq, effect: "code", signal } as const;
        const { position, ...result } = await step(request, "waits" in calls ? calls : { waits: [], other: calls });
        const journal = position?.state.journal;
        return { ...result, ...(journal && { stored: { kind: "last", hash: journal } }) };
      },
    ),
    /** Only an activity's result can bring content into a workflow. The codec does the reading. */
    read: (stored: Reference["stored"]): Promise<Reference> => Promise.resolve({ stored }),
    diverge: activity(async (request: EffectRequest & { reused: number }) =>
      noteHead(runtime, await diverge(runtime, request)),
    ),
    intervene: activity((request: InterventionRequest) => stepIn(request.runId, () => intervene(runtime, request))),
    dequeue: activity((runId: string) => stepIn(runId, () => takeQueue(runtime, runId))),
    loadHead: activity(async (runId: string) => {
      const position = await positionOf(runtime, runId);
      return { ...(await details.add(headOf(position), position)), hasQueue: await hasQueue(runtime.store, runId) };
    }),
    fire: activity((request: FiringRequest, signal) => fire(runtime, request, signal)),
    exec: activity((id: string, signal) => exec(runtime, id, signal)),
    hunks: activity((id: string, signal) => hunks(runtime, id, signal)),
  };
}

function headOnWorker(runtime: Runtime, position: Position): Head {
  const { member } = runtime;
  // A worker that is alone leaves its runs on the shared queue, where Temporal can hand it a step without a poll.
  const worker = member.hasPeers && !member.draining.aborted ? member.info.id : undefined;
  return { ...noteHead(runtime, position), worker };
}

/** Notes a new head, and gives back what a run that has stopped no longer needs. */
function noteHead(runtime: Runtime, position: Position): Head {
  const head = headOf(position);
  // What a sealed run knows must not outlive its erasure in this cache.
  if (privacyOf(position.state).keyId) runtime.positions.delete(position.run.id);
  else runtime.positions.set(position.run.id, position);
  // A short hold should not cost a restart of the services. Housekeeping releases the workspace of a long one.
  if (head.status !== "running" && head.status !== "waiting") {
    runtime.workspaces.release(position.run.id);
    runtime.agents.release(position.run.id);
    runtime.toolProcesses.release(position.run.id);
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
