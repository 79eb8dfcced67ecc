import type { RunInfo } from "../../core/run/run.ts";
import type { RunStatus } from "../../core/run/state.ts";
import type { Step } from "../../core/run/step.ts";
import { clip, oneLine } from "../../core/text.ts";
import { describeStep } from "../display/step.ts";
import type { Drover } from "../sdk/drover.ts";
import type { RunHandle } from "../sdk/run-handle.ts";

// All that a supervisor reads goes into its model's window, so each answer is bounded, and says how to read on.

const PAGE_LENGTH = 30_000;
const STEP_PART_LENGTH = 1000;

export function runView({ id, name, status, head, parent, summary, pending, queued, usage }: RunInfo) {
  return {
    id,
    name: oneLine(name),
    status,
    head,
    parent,
    summary: summary && oneLine(summary, 200),
    pending: pending
      ? { id: pending.id, reason: pending.reason, summary: pending.summary, seq: pending.seq }
      : undefined,
    queued: queued?.length,
    cost: usage.cost,
  };
}

export async function runList(drover: Drover, { limit, status }: { limit: number; status?: RunStatus }) {
  const runs = await drover.list(status ? {} : { limit });
  return {
    runs: runs
      .filter((run) => run.status === (status ?? run.status))
      .slice(0, limit)
      .map(runView),
  };
}

export async function logPage(
  run: RunHandle,
  request: { from?: number; limit: number; waitSeconds: number; signal: AbortSignal },
) {
  const { limit, waitSeconds } = request;
  const from = request.from ?? Math.max((await run.info()).head + 1 - limit, 0);
  if (waitSeconds > 0) {
    const signal = AbortSignal.any([request.signal, AbortSignal.timeout(Math.ceil(waitSeconds * 1000))]);
    for await (const _ of run.steps({ from, signal })) break;
  }
  const steps = [];
  let room = PAGE_LENGTH;
  for await (const step of run.steps({ from, until: "now" })) {
    const view = stepView(step, limit === 1 ? PAGE_LENGTH / 2 : STEP_PART_LENGTH);
    room -= JSON.stringify(view).length;
    if (room < 0 && steps.length > 0) break;
    if (steps.push(view) === limit) break;
  }
  return { run: runView(await run.info()), steps, next: from + steps.length };
}

function stepView(step: Step, partLength: number) {
  const { headline, details = [], body } = describeStep(step, 200);
  const lines = [headline, ...details].map((spans) =>
    spans.map((span) => (typeof span === "string" ? span : span[1])).join(""),
  );
  return {
    seq: step.seq,
    kind: step.kind,
    summary: clip(lines.join("\n"), STEP_PART_LENGTH),
    args: "tool" in step.intent ? clip(JSON.stringify(step.intent.args), partLength) : undefined,
    text: body ? clip(body, partLength) : undefined,
  };
}

export async function diffPage(run: RunHandle, { at, from, offset }: { at?: number; from?: number; offset: number }) {
  const kept: Buffer[] = [];
  const end = offset + PAGE_LENGTH;
  let seen = 0;
  for await (const chunk of run.diff({ at, from: from === undefined ? undefined : { at: from }, forReading: true })) {
    kept.push(chunk.subarray(Math.max(offset - seen, 0), end - seen));
    seen += chunk.length;
    if (seen > end) return `${Buffer.concat(kept).toString()}\n[The diff goes on: ask again with offset ${end}.]`;
  }
  return Buffer.concat(kept).toString() || (seen === 0 ? "No files changed." : `The diff ends at offset ${seen}.`);
}
