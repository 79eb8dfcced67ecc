import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import type { Hash, Json } from "../../core/json.ts";
import { Message } from "../../core/model/message.ts";
import { ERASED_PART, privacyOf } from "../../core/run/privacy.ts";
import { RunState } from "../../core/run/state.ts";
import { type Step, StepContent, StepRecord } from "../../core/run/step.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import type { BytePath } from "../../core/tree.ts";
import type { Store } from "../store.ts";
import type { Run } from "./runs.ts";

/** A run as it stood after one step. */
export interface Position {
  run: Run;
  step: StepRecord;
  state: RunState;
}

export const STEP_COLUMNS = "seq, hash, parent, kind, intent, outcome, tree, state, committed_at";
export const StepRow = StepRecord.extend({ committed_at: z.date() });

/** Which run holds which of this run's steps, as three parallel arrays: ids, first steps and last steps. */
function segmentsOf({ id, spec }: Run): [string[], number[], number[]] {
  const ends = spec.ancestors.map(({ upToSeq }) => upToSeq);
  return [
    [...spec.ancestors.map(({ runId }) => runId), id],
    [0, ...ends.map((end) => end + 1)],
    [...ends, 2 ** 31 - 1],
  ];
}

/** The run that took this step: an ancestor, if it came before the fork. */
export function holderOf({ id, spec }: Run, seq: number): string {
  return spec.ancestors.find(({ upToSeq }) => upToSeq >= seq)?.runId ?? id;
}

/** Steps `from` to `to` as they are stored, with those that the run shares with its ancestors. */
export function stepRecords(store: Store, run: Run, from: number, to: number): Promise<z.infer<typeof StepRow>[]> {
  return store.database.rows(
    StepRow,
    `select ${STEP_COLUMNS} from unnest($1::text[], $2::integer[], $3::integer[]) as segment(owner, first, last),
     lateral (select * from drover.steps
              where run_id = owner and seq between greatest(first, $4) and least(last, $5) offset 0) as step
     order by seq`,
    [...segmentsOf(run), from, to],
  );
}

export async function readSteps(store: Store, run: Run, from: number, to: number): Promise<Step[]> {
  return stepsWithContent(store, await stepRecords(store, run, from, to));
}

/** Sensitive values are masked, unless it is the runtime that needs them. */
export async function stepsWithContent(
  store: Store,
  rows: z.infer<typeof StepRow>[],
  { unmasked = false } = {},
): Promise<Step[]> {
  const read = await store.blobs.readManyJson(rows.flatMap(({ intent, outcome }) => [intent, outcome]));
  const readState = await store.blobs.readManyJson(
    rows.flatMap(({ intent, state }) => (read.isSealed(intent) ? state : [])),
  );
  const contentOf = ({ kind, intent, outcome, state }: StepRecord): StepContent => {
    const parts = { intent: read(intent, z.unknown()), outcome: read(outcome, z.unknown()) };
    if (parts.outcome === ERASED_PART) return { kind: "erased", intent: { was: kind }, outcome: {} };
    const content = StepContent.parse({ kind, ...parts });
    return unmasked || !read.isSealed(intent) ? content : privacyOf(readState(state, RunState)).mask(content);
  };
  return rows.map((row) => ({
    seq: row.seq,
    hash: row.hash,
    parent: row.parent,
    ...contentOf(row),
    tree: row.tree,
    committedAt: row.committed_at.toISOString(),
  }));
}

export async function headPosition(store: Store, run: Run): Promise<Position> {
  const [step] = await store.database.rows(
    StepRecord,
    `select ${STEP_COLUMNS} from drover.runs join drover.steps on run_id = id and seq = head where id = $1`,
    [run.id],
  );
  if (step === undefined) throw new UsageError(`Run ${run.id} is no longer in the store.`);
  return { run, step, state: await store.blobs.readJson(step.state, RunState) };
}

/** With no `seq`, the head. */
export async function positionAt(store: Store, run: Run, seq: number | undefined): Promise<Position> {
  if (seq === undefined) return headPosition(store, run);
  const [step] = Number.isInteger(seq) && Math.abs(seq) < 2 ** 31 ? await stepRecords(store, run, seq, seq) : [];
  if (step) return { run, step, state: await store.blobs.readJson(step.state, RunState) };
  const head = await headPosition(store, run);
  throw new UsageError(
    `Run ${run.id} has no step ${seq}: its steps are 0 to ${head.step.seq}. \`drover log\` shows them.`,
  );
}

/** The trees that came before a position, nearest first: good starting points for building its files. */
export async function earlierTrees(store: Store, { run, step, state }: Position): Promise<Hash[]> {
  const recent = await stepRecords(store, run, step.seq - 200, step.seq);
  return [...new Set([...recent.map(({ tree }) => tree).reverse(), state.baseline, state.origin.tree])];
}

/** The step that a signal or update has already become, if any. */
export async function handledAt(store: Store, runId: string, requestId: string): Promise<number | undefined> {
  const sql = "select seq from drover.steps where run_id = $1 and request_id = $2";
  return (await store.database.column(z.number(), sql, [runId, requestId]))[0];
}

/** The input with which a run, or the first of its ancestors, was started. */
export async function inputOf(store: Store, run: Run): Promise<Json | undefined> {
  const [step] = await readSteps(store, run, 0, 0);
  return step?.kind === "start" ? step.intent.input : undefined;
}

/** What the import left out of a run's files. */
export function excludedPaths(store: Store, origin: RunState["origin"]): Promise<BytePath[]> {
  return store.blobs.readJson(origin.excluded, z.array(z.string()));
}

export const LinkRow = z.object({ hash: z.string(), previous: z.string().nullable(), item: z.string() });

/** A chain up to and including the link `last`, oldest first. `count` keeps only that many from its end. */
export async function readLinks<Item>(
  store: Store,
  schema: z.ZodType<Item>,
  { last, count = 2 ** 31 - 1 }: { last: Hash | null; count?: number },
): Promise<Link<Item>[]> {
  const links = await store.database.rows(
    LinkRow,
    `with recursive chain as (
       select *, 1 as depth from drover.links where hash = $1
       union all
       select link.*, depth + 1
       from chain, lateral (select * from drover.links where hash = chain.previous offset 0) as link where depth < $2
     ) select hash, previous, item from chain order by depth desc`,
    [last, count],
  );
  const read = await store.blobs.readManyJson(links.map(({ item }) => item));
  return links.map((link) => ({ ...link, item: read(link.item, schema) }));
}

export async function readTranscript(store: Store, last: Hash | null): Promise<Message[]> {
  return (await readLinks(store, Message, { last })).map(({ item }) => item);
}
