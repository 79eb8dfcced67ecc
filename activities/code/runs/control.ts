import { z } from "zod";
import { RefusedError, unless } from "../../../core/errors.ts";
import { Json } from "../../../core/json.ts";
import { fields, MessageText } from "../../../core/parse.ts";
import { statusOf } from "../../../core/run/machine.ts";
import { hasEnded } from "../../../core/run/status.ts";
import { toolAnswer, type ToolOutcome } from "../../../core/run/tool-call.ts";
import { HoldRule } from "../../../core/task/task.ts";
import type { Intervention } from "../../../core/temporal/protocol.ts";
import { sendIntervention } from "../../../store/intervene.ts";
import { awaitRevert, revertAt } from "../../../store/trace/reverts.ts";
import { readHeads } from "../../../store/trace/runs.ts";
import { handledAt } from "../../../store/trace/steps.ts";
import type { StepContext } from "../../step/context.ts";
import type { Tool } from "../../step/tool.ts";
import { mayApprove, reachableRun, runsTool, type Target } from "./access.ts";
import { absorbChild, shareKeys } from "./children.ts";
import { answer, viewOf } from "./observe.ts";

const run = z.string();

/** The tool that sends an intervention of this type, with these fields. */
function controlTool(name: string, type: Intervention["type"], shape: z.ZodRawShape = {}): Tool {
  return runsTool({
    name,
    input: fields({ run, ...shape }),
    run: async (context, { run: id, ...given }) =>
      stepOf(id, await control(context, id, { type, ...given } as Intervention)),
  });
}

export const holdRun = controlTool("hold_run", "rules", { rules: z.array(HoldRule).max(100) });
export const denyRun = controlTool("deny_run", "deny", { intent: z.string(), reason: MessageText.optional() });
export const steerRun = controlTool("steer_run", "steer", { text: MessageText, interrupt: z.boolean().optional() });
export const pauseRun = controlTool("pause_run", "pause");
export const resumeRun = controlTool("resume_run", "resume");

/** It is not done before the run's compensations are. */
export const revertRun = runsTool({
  name: "revert_run",
  input: fields({ run, to: z.int().nonnegative() }),
  async run(context, { run: id, to }) {
    const { store, worker, signal } = context;
    const target = await reachableRun(context, id);
    const revert = await revertAt(store, target.run, (await control(context, id, { type: "revert", to })) ?? -1);
    const follower = { store, notifications: worker.notifications, onWaiting: () => signal.throwIfAborted() };
    const report = await awaitRevert(follower, target.run, revert);
    return answer([`It is step ${revert.seq} of ${id}.`, ...report.notes].join("\n"), report);
  },
});

export const discardRun = runsTool({
  name: "discard_run",
  input: fields({ run }),
  async run(context, { run }) {
    const view = await viewOf(context, await discard(context, run));
    return answer(`${run} is ${view.status}.`, view);
  },
});

export const approveRun = runsTool({
  name: "approve_run",
  input: fields({ run, intent: z.string(), args: Json.optional() }),
  async run(context, { run, intent, args }) {
    const target = await reachableRun(context, run);
    const isRepeat = (await handledAt(context.store, run, context.idempotencyKey)) !== undefined;
    // Ids can be guessed, so one that is not held yet must not be sent ahead of the check.
    if (!isRepeat && target.state.hold?.id !== intent) throw new RefusedError(`Intent ${intent} is not held.`);
    if (!isRepeat && !(await mayApprove(context, target, args)))
      throw new RefusedError(
        `Intent ${intent} waits for someone else: a rule that is not this run's own applies to it.`,
      );
    return stepOf(run, await control(context, run, { type: "approve", intent, args, by: "" }));
  },
});

/** Has the run's own workflow take the intervention, once however often the step is tried. */
function deliver(context: StepContext, runId: string, request: Intervention): Promise<number | undefined> {
  const { store, position, signal, idempotencyKey: requestId } = context;
  const { temporal, notifications } = context.worker;
  const given = { ...request, by: position.run.id };
  return temporal.withAbortSignal(signal, () =>
    sendIntervention({ store, temporal, notifications }, { runId, given }, { requestId, signal }),
  );
}

/** A run that has ended meanwhile refuses, and that will do. */
async function cancel(context: StepContext, runId: string): Promise<void> {
  await deliver(context, runId, { type: "cancel" }).catch(unless(RefusedError));
}

async function control(context: StepContext, id: string, request: Intervention): Promise<number | undefined> {
  const target = await reachableRun(context, id);
  const { pause, ending } = target.state;
  // Compensations need the variables that went when the run ended.
  if (request.type === "resume" ? pause !== null : request.type === "revert" && ending)
    await shareKeys(context, [id], id);
  const seq = await deliver(context, id, request);
  // No revert of the meta-agent takes back what it did to another run.
  await context.addOutside({ summary: `${request.type} ${id}`, tier: "irreversible" });
  return seq;
}

function stepOf(id: string, seq: number | undefined): ToolOutcome {
  return toolAnswer(`It is step ${seq} of ${id}.`);
}

/** Cancels a run unless it has ended, and returns its last position. */
export async function discard(context: StepContext, id: string): Promise<Target> {
  const { state } = await reachableRun(context, id);
  if (!hasEnded(statusOf(state))) await cancel(context, id);
  if ((await handledAt(context.store, id, context.idempotencyKey)) !== undefined)
    await context.addOutside({ summary: `cancel ${id}`, tier: "irreversible" });
  const end = await reachableRun(context, id);
  await absorbChild(context, end);
  return end;
}

/** The compensation of a step that started runs, whether this run took it or one of its sub-tasks. */
export async function cancelStarted(context: StepContext, ids: string[]): Promise<void> {
  const live = (await readHeads(context.store, ids)).filter(({ status }) => !hasEnded(status));
  await Promise.all(live.map(({ id }) => cancel(context, id)));
  for (const id of ids.filter((each) => context.draft.state.children.includes(each)))
    await absorbChild(context, await reachableRun(context, id));
}
