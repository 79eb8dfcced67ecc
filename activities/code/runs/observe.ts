import { z } from "zod";
import { showsChange } from "../../../core/gate/standing.ts";
import { Verdict } from "../../../core/gate/verdict.ts";
import { Json, mapStrings } from "../../../core/json.ts";
import { assistantText } from "../../../core/model/message.ts";
import { fields } from "../../../core/parse.ts";
import { statusOf } from "../../../core/run/machine.ts";
import type { Cursor, Observation, ObservedRun, ObservedStep } from "../../../core/run/other-runs.ts";
import { privacyOf } from "../../../core/run/privacy.ts";
import { hasEnded, hasPassed } from "../../../core/run/status.ts";
import type { Step } from "../../../core/run/step.ts";
import { describeIntent, toolAnswer, ToolIntent, type ToolOutcome } from "../../../core/run/tool-call.ts";
import { clip, plural } from "../../../core/text.ts";
import { combine } from "../../../store/moves/combine.ts";
import type { Store } from "../../../store/store.ts";
import { changedFiles, comparisonFrom, patchText } from "../../../store/trace/comparison.ts";
import { Draft } from "../../../store/trace/draft.ts";
import { readHeads, type RunHead } from "../../../store/trace/runs.ts";
import { positionAt, stepRecords, stepsWithContent } from "../../../store/trace/steps.ts";
import { withScorerOf } from "../../gate/protection/scorer.ts";
import type { StepContext } from "../../step/context.ts";
import { NotYet } from "../../step/effect.ts";
import type { Until } from "../../step/tool.ts";
import { BashArguments, runBash } from "../../tools/bash.ts";
import { MAX_RUNS, mayApprove, reachableRun, runsTool, type Target } from "./access.ts";
import { absorbChild } from "./children.ts";

/** Of each run in one batch. */
const MAX_STEPS = 200;
const MAX_TEXT_LENGTH = 2000;
const MAX_FILES = 1000;

export const observeRuns = runsTool({
  name: "observe_runs",
  input: fields({
    cursor: z
      .record(z.string(), z.int().nonnegative())
      .refine((cursor) => Object.keys(cursor).length <= MAX_RUNS, `names more than ${MAX_RUNS} runs`),
    wait: z.boolean(),
  }),
  until: (context, args) => untilRuns(context, hasNews(args)),
  async run(context, args) {
    const from = ({ run }: Target) => args.cursor[run.id] ?? 0;
    const heads = await headsThatMeet(context, hasNews(args));
    const last = (head: Target) => Math.min(head.step.seq, from(head) + MAX_STEPS - 1);
    const batches = await Promise.all(heads.map((head) => stepsOf(context.store, head, from(head), last(head))));
    const observation: Observation = {
      cursor: Object.fromEntries(heads.map((head) => [head.run.id, Math.max(last(head) + 1, from(head))])),
      steps: batches
        .flat()
        .sort((a, b) => a.atMs - b.atMs)
        .map(({ step }) => step),
      runs: await Promise.all(heads.map((head) => viewOf(context, head))),
      hasMore: heads.some((head) => last(head) < head.step.seq),
    };
    return answer(`Saw ${plural(observation.steps.length, "step")}.`, observation);
  },
});

export const awaitRuns = runsTool({
  name: "await_runs",
  input: fields({ runs: z.array(z.string()).min(1).max(MAX_RUNS) }),
  until: (context, { runs }) => untilRuns(context, oneStops(runs)),
  async run(context, { runs }) {
    const head = (await headsThatMeet(context, oneStops(runs))).find(({ state }) => hasStopped(statusOf(state)));
    if (head === undefined) throw new Error("No run has stopped.");
    const view = await viewOf(context, head);
    if (view.ended) await absorbChild(context, head);
    return answer(`${view.id} is ${view.status}.`, view);
  },
});

interface Condition {
  ids: string[];
  isMet: (heads: RunHead[]) => boolean;
}

function hasNews({ cursor, wait }: { cursor: Cursor; wait: boolean }): Condition {
  const ids = Object.keys(cursor);
  return {
    ids,
    isMet: (heads) => !wait || heads.some(({ id, head }) => head >= (cursor[id] ?? 0)) || allEnd(ids).isMet(heads),
  };
}

function oneStops(ids: string[]): Condition {
  return { ids, isMet: (heads) => heads.some(({ status }) => hasStopped(status)) };
}

export function allEnd(ids: string[]): Condition {
  return { ids, isMet: (heads) => heads.every(({ status }) => hasEnded(status)) };
}

function hasStopped(status: string): boolean {
  return status !== "running" && status !== "waiting";
}

/** Throws if one of the runs is out of reach, so that its refusal does not wait. */
export async function untilRuns(context: StepContext, { ids, isMet }: Condition): Promise<Until> {
  const look = async () => isMet(await readHeads(context.store, ids));
  if (await look()) return { timeMs: 0 };
  await Promise.all(ids.map((id) => reachableRun(context, id)));
  return { topics: ids, isMet: look };
}

export async function headsThatMeet(context: StepContext, { ids, isMet }: Condition): Promise<Target[]> {
  const heads = await Promise.all(ids.map((id) => reachableRun(context, id)));
  if (isMet(heads.map(({ run, step, state }) => ({ id: run.id, head: step.seq, status: statusOf(state) }))))
    return heads;
  throw new NotYet();
}

export function answer(text: string, value: object): ToolOutcome {
  return toolAnswer(text, Json.parse(JSON.parse(JSON.stringify(value))));
}

export async function viewOf(context: StepContext, head: Target): Promise<ObservedRun> {
  const { store } = context;
  const { run, step, state } = head;
  const { hold, ending, pause, usage } = state;
  const status = statusOf(state);
  const privacy = privacyOf(state);
  const summary = ending?.summary ?? pause;
  const selfChecked =
    status === "self_checked" && state.verdict ? await store.blobs.readJson(state.verdict, Verdict) : undefined;
  return {
    id: run.id,
    name: run.name,
    status,
    ended: hasEnded(status),
    passed: hasPassed(status),
    showsChange: status === "verified" || (selfChecked?.checks.some(showsChange) ?? false),
    head: step.seq,
    summary: summary === null ? undefined : clip(privacy.mask(summary), MAX_TEXT_LENGTH),
    pending: hold && {
      id: hold.id,
      reason: hold.reason,
      summary: privacy.mask(hold.summary),
      // Whole, since whoever approves must see all of it.
      intent: privacy.mask(await store.blobs.readJson(hold.intent, ToolIntent)),
      mayApprove: await mayApprove(context, head),
    },
    actedOutside: (await new Draft(store, head).outside()).some(({ starts }) => starts === undefined),
    usage,
  };
}

async function stepsOf(
  store: Store,
  head: Target,
  from: number,
  to: number,
): Promise<{ atMs: number; step: ObservedStep }[]> {
  if (to < from) return [];
  const records = await stepRecords(store, head.run, from - 1, to);
  const trees = new Map(records.map(({ seq, tree }) => [seq, tree]));
  const steps = await stepsWithContent(
    store,
    records.filter(({ seq }) => seq >= from),
  );
  const observed = [];
  for (const step of steps) {
    const { seq, kind, tree } = step;
    const files = await changedFiles(store, { ...head, step: { ...head.step, tree } }, trees.get(seq - 1) ?? tree);
    const compact = { run: head.run.id, seq, kind, ...gistOf(step), files: files.slice(0, MAX_FILES), tree };
    observed.push({ atMs: Date.parse(step.committedAt), step: compact });
  }
  return observed;
}

function gistOf({ kind, intent, outcome }: Step): Pick<ObservedStep, "summary" | "intent" | "text" | "isError"> {
  const clipped = (text: string) => clip(text, MAX_TEXT_LENGTH);
  const call = "tool" in intent ? { tool: intent.tool, args: mapStrings(intent.args, clipped) } : undefined;
  const said =
    "prompt" in intent ? intent.prompt : "text" in intent ? intent.text : "reason" in intent ? intent.reason : "";
  const text = "message" in outcome ? assistantText(outcome.message) : "text" in outcome ? outcome.text : said;
  return {
    summary: call ? describeIntent(call) : kind,
    intent: call,
    text: clipped(text ?? ""),
    isError: kind === "fail" || ("isError" in outcome && outcome.isError),
  };
}

export const diffRun = runsTool({
  name: "diff_run",
  input: fields({ run: z.string() }),
  async run(context, { run }) {
    const head = await reachableRun(context, run);
    const patch = await patchText(context.store, await comparisonFrom(context.store, head, head.state.baseline));
    return toolAnswer(patch, patch);
  },
});

export const compareRuns = runsTool({
  name: "compare_runs",
  input: fields({ run: z.string(), other: z.string() }),
  async run(context, { run, other }) {
    const [ours, theirs] = [await reachableRun(context, run), await reachableRun(context, other)];
    const { conflicts, combined } = await combine(context.store, ours, theirs);
    return answer(`${plural(conflicts.length, "conflict")}.`, { conflicts, combined });
  },
});

const Seq = z.int().nonnegative().optional();

/** In the other run's own sandbox, with that step's services up, as `drover exec` does. */
export const execRun = runsTool({
  name: "exec_run",
  input: BashArguments.extend({ run: z.string(), at: Seq, scorerAt: Seq }),
  load: "work",
  async run(context, { run: id, at, scorerAt, ...command }) {
    const { run } = await reachableRun(context, id);
    const { draft, files, signal } = context.at(await positionAt(context.store, run, at));
    const services = draft.state.next.type === "setup" ? [] : await draft.services();
    const start = scorerAt === undefined ? undefined : (await positionAt(context.store, run, scorerAt)).step.tree;
    const scoring = { tree: draft.tree, command: command.command, folder: run.spec.site.folder };
    const tree = start === undefined ? draft.tree : await withScorerOf(context.store, { ...scoring, start });
    return files.withScratchCopy({ tree, network: false }, async (copy) => {
      context.notes.push(...(await copy.startServices(services, signal)).problems);
      return runBash(copy, command, signal);
    });
  },
});
