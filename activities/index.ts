import { needsCompaction } from "../core/compaction.ts";
import { RUN_ARGUMENTS } from "../core/other-runs.ts";
import { WAITING_TOOLS } from "../core/program.ts";
import { headOf } from "../core/progress.ts";
import type { Content, EffectRequest, Head, Reference } from "../core/protocol.ts";
import type { EffectKind } from "../core/step.ts";
import { ToolIntent } from "../core/tools.ts";
import type { Position } from "../store/trace.ts";
import { activityMaker } from "./activity.ts";
import { awaitsClient } from "./agents/client-turn.ts";
import { exec } from "./exec.ts";
import { fire, type FiringRequest } from "./fire.ts";
import { admitted, type Load } from "./fleet/admission.ts";
import { reportStep } from "./fleet/metrics.ts";
import type { Runtime } from "./runtime.ts";
import type { AttemptOptions } from "./steps/attempt.ts";
import { diverge } from "./steps/diverge.ts";
import { effectOf } from "./steps/effects.ts";
import { arrive, positionOf } from "./steps/heads.ts";
import { intervene, type InterventionRequest } from "./steps/intervene.ts";
import { perform } from "./steps/perform.ts";
import { Storyteller } from "./storyteller.ts";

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
