import { Context } from "@temporalio/activity";
import { ApplicationFailure, TemporalFailure } from "@temporalio/common";
import { errorMessage } from "../core/errors.ts";
import { needsCompaction } from "../core/run/compaction.ts";
import { RUN_ARGUMENTS } from "../core/run/other-runs.ts";
import type { EffectKind } from "../core/run/step.ts";
import { ToolIntent } from "../core/run/tool-call.ts";
import { WAITING_TOOLS } from "../core/task/program.ts";
import { type Head, headOf } from "../core/temporal/head.ts";
import { HANDED_OVER } from "../core/temporal/names.ts";
import type { Content, EffectRequest, Reference } from "../core/temporal/protocol.ts";
import { oneLine } from "../core/text.ts";
import type { Position } from "../store/trace/steps.ts";
import { awaitsClient } from "./agents/client-turn.ts";
import { Storyteller } from "./details.ts";
import { diverge } from "./effects/diverge.ts";
import { effectOf } from "./effects/index.ts";
import { intervene, type InterventionRequest } from "./effects/intervene.ts";
import { exec } from "./exec.ts";
import { fire, type FiringRequest } from "./fire.ts";
import { admitted, type Load } from "./fleet/admission.ts";
import { reportStep } from "./fleet/metrics.ts";
import type { Runtime } from "./runtime.ts";
import type { AttemptOptions } from "./step/context.ts";
import { arrive, positionOf } from "./step/heads.ts";
import { perform } from "./step/perform.ts";

export type Activities = ReturnType<typeof createActivities>;

type CodeRequest = EffectRequest & Content<ToolIntent> & { unlessWait?: boolean };

/** The names are in every recorded history, and are what Temporal's UI shows. */
export function createActivities(runtime: Runtime) {
  const activity = activityMaker(runtime);
  const storyteller = new Storyteller(runtime);
  const step = async (what: { kind: EffectKind; load: Load }, request: EffectRequest & AttemptOptions) => {
    const before = runtime.positions.get(request.runId);
    const { head, position } = await takeStep(runtime, what, request);
    return { position, head: await storyteller.tellIfNew(head, before, position) };
  };
  const effect = (kindOf: EffectKind | ((request: EffectRequest) => Promise<EffectKind>)) =>
    activity(async ({ runId, seq, isWaiting }: EffectRequest & { isWaiting?: true }, signal) => {
      const kind = typeof kindOf === "string" ? kindOf : await kindOf({ runId, seq });
      const idle = kind === "model" && (await awaitsClient(runtime, { runId, seq }));
      if (idle) return { ...placed(runtime, idle), awaitsClient: true as const };
      const load = isWaiting ? "wait" : kind === "compensate" ? "errand" : "work";
      return (await step({ kind, load }, { runId, seq, signal })).head;
    });
  return {
    setup: effect("setup"),
    baseline: effect("baseline"),
    /** Whether the conversation must first be compacted depends on the model's window, which a head does not know. */
    model: effect(async ({ runId, seq }) => {
      const { run, state } = await positionOf(runtime, runId, seq);
      return needsCompaction(state, run.spec) ? "compact" : "model";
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
        { content, unlessWait, ...request }: CodeRequest,
        signal,
      ): Promise<{ head: Head; isWait?: true } & Partial<Reference>> => {
        const asked = ToolIntent.parse(content);
        const load = loadOf(asked);
        if (unlessWait && load === "wait")
          return { head: headOf(await positionOf(runtime, request.runId)), isWait: true };
        const kind = asked.tool === "finish" ? "verify" : "tool";
        const { head, position } = await step({ kind, load }, { ...request, asked, signal });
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
      const { head, ...result } = await intervene(runtime, request);
      const after = await positionOf(runtime, request.runId, head.seq);
      return { ...result, head: await storyteller.tellIfNew(head, before, after) };
    }),
    loadHead: activity(async (runId: string) => {
      const position = await positionOf(runtime, runId);
      return storyteller.tell(headOf(position), position);
    }),
    fire: activity((request: FiringRequest, signal) => fire(runtime, request, signal)),
    exec: activity((id: string, signal) => exec(runtime, id, signal)),
  };
}

function loadOf({ tool }: ToolIntent): Load {
  if (WAITING_TOOLS.has(tool)) return "wait";
  return Object.hasOwn(RUN_ARGUMENTS, tool) && tool !== "exec_run" ? "errand" : "work";
}

async function takeStep(
  runtime: Runtime,
  { kind, load }: { kind: EffectKind; load: Load },
  request: EffectRequest & AttemptOptions,
): Promise<{ position: Position; head: Head }> {
  const position = await admitted(runtime, { load, signal: request.signal }, async (signal) => {
    const startedMs = performance.now();
    runtime.member.begun.set(request.runId, request.seq + 1);
    const reached = await perform(runtime, effectOf(kind), { ...request, signal });
    if (reached.step.seq === request.seq + 1) reportStep(runtime, reached, performance.now() - startedMs);
    return reached;
  });
  return { position, head: placed(runtime, position) };
}

function placed(runtime: Runtime, position: Position): Head {
  const { member } = runtime;
  // A worker that is alone leaves its runs on the shared queue, where Temporal can hand it a step without a poll.
  const worker = member.hasCompany && !member.draining.aborted ? member.info.id : undefined;
  return { ...arrive(runtime, position), worker };
}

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
