import { z } from "zod";
import { RefusedError, unless } from "../../core/errors.ts";
import { Ledger } from "../../core/gate/plan.ts";
import { Hash } from "../../core/json.ts";
import { AssistantMessage, type Message, toolCalls } from "../../core/model/message.ts";
import { NOTHING_SPENT } from "../../core/run/budget.ts";
import type { StateEvent } from "../../core/run/events.ts";
import { apply, statusOf } from "../../core/run/machine.ts";
import { OutsideEffect } from "../../core/run/outside.ts";
import { ERASED_PART, erasedEntry, ErasedError, type Privacy, privacyOf } from "../../core/run/privacy.ts";
import { MadeCall } from "../../core/run/repeats.ts";
import { sourcesNamedIn } from "../../core/run/run.ts";
import type { RunState } from "../../core/run/state.ts";
import type { StepContent, StepRecord } from "../../core/run/step.ts";
import type { JournalEntry } from "../../core/task/program.ts";
import { type Service, Task } from "../../core/task/task.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { sha256, stepHash } from "../blobs/hash.ts";
import type { Queries } from "../database.ts";
import { RUN_CHANNEL } from "../notifications.ts";
import type { Store } from "../store.ts";
import type { Run } from "./runs.ts";
import { chargeSql, chargeValues } from "./spending.ts";
import type { Position } from "./steps.ts";

/** The list is stored in pages, so that a run's ten thousandth outside action takes no more room than its first. */
const OutsidePage = z.object({ earlier: Hash.nullable(), effects: z.array(OutsideEffect) });
const OUTSIDE_PAGE_LENGTH = 16;

/** Thrown in a step's transaction, when what the step was worked out from has changed. The step does not commit. */
export class WriteConflict extends Error {}

/** A step in the making. Nothing of it is visible until it commits, and then all of it is. */
export class Draft {
  tree: Hash;
  /** What the commit charges to the run's budgets. */
  spent = NOTHING_SPENT;
  #state: RunState;
  readonly #parent: StepRecord | undefined;
  readonly #read = new Map<Hash, Promise<unknown>>();
  readonly #links: Link<Hash>[] = [];
  readonly #inTransaction: ((queries: Queries) => Promise<unknown>)[] = [];

  constructor(
    private readonly store: Store,
    from: { state: RunState; step: StepRecord } | { state: RunState; tree: Hash },
    readonly batch: BlobBatch = store.blobs.batch(),
  ) {
    this.#state = from.state;
    this.#parent = "step" in from ? from.step : undefined;
    this.tree = "step" in from ? from.step.tree : from.tree;
    batch.keyId = () => this.privacy.keyId;
  }

  get state(): RunState {
    return this.#state;
  }

  get privacy(): Privacy {
    return privacyOf(this.#state);
  }

  /** The only way to change the state. */
  emit(event: StateEvent): void {
    this.#state = apply(this.#state, event);
  }

  record(records: Extract<StateEvent, { type: "recorded" }>["records"]): void {
    this.emit({ type: "recorded", records });
  }

  get seq(): number {
    return (this.#parent?.seq ?? -1) + 1;
  }

  task(): Promise<Task> {
    return this.#readOnce(this.state.task, Task);
  }

  turn(hash: Hash): Promise<AssistantMessage> {
    return this.#readOnce(hash, AssistantMessage);
  }

  /** The task's, and then those that the agent has started. */
  async services(): Promise<Service[]> {
    return [...((await this.task()).services ?? []), ...this.state.services];
  }

  ledger(): Promise<Ledger> {
    return this.store.blobs.readJson(this.state.ledger, Ledger);
  }

  /** Adds to the transcript, and returns the message's own hash. */
  async append(message: Message): Promise<Hash> {
    const link = await this.#link(this.state.transcript, message);
    this.emit({ type: "appended", transcript: link.hash, message });
    return link.item;
  }

  async replaceTranscript(messages: Message[], { isCompacted = false } = {}): Promise<void> {
    let transcript: Hash | null = null;
    for (const message of messages) transcript = (await this.#link(transcript, message)).hash;
    this.emit({ type: "transcript-replaced", transcript, isCompacted });
  }

  async journal(entry: Omit<JournalEntry, "seq" | "atMs">): Promise<void> {
    const whole = { seq: this.seq, atMs: Date.now(), ...entry };
    this.record({ journal: (await this.#link(this.state.journal, whole, () => erasedEntry(whole))).hash });
  }

  async outside(): Promise<OutsideEffect[]> {
    const pages: OutsideEffect[][] = [];
    for (let hash = this.state.outside; hash !== null;) {
      const { earlier, effects } = await this.#readOnce(hash, OutsidePage);
      pages.push(effects);
      hash = earlier;
    }
    return pages.reverse().flat();
  }

  async addOutside(added: OutsideEffect[]): Promise<void> {
    if (added.length === 0) return;
    const { outside } = this.state;
    const last = outside === null ? undefined : await this.#readOnce(outside, OutsidePage);
    const hasRoom = last !== undefined && last.effects.length < OUTSIDE_PAGE_LENGTH;
    const page = hasRoom ? { ...last, effects: [...last.effects, ...added] } : { earlier: outside, effects: added };
    this.record({ outside: await this.#putReadable(page) });
  }

  /** Stores a whole list, for the state's `outside`. */
  async putOutside(effects: OutsideEffect[]): Promise<Hash | null> {
    return effects.length === 0 ? null : this.#putReadable({ earlier: null, effects });
  }

  async madeCalls(): Promise<MadeCall[]> {
    const { madeCalls } = this.state;
    return madeCalls === undefined ? [] : this.#readOnce(madeCalls, z.array(MadeCall));
  }

  async recordMadeCalls(calls: MadeCall[]): Promise<void> {
    this.record({ madeCalls: calls.length === 0 ? undefined : await this.#putReadable(calls) });
  }

  /** Adds work to this step's transaction. It is done only if the step commits. */
  inTransaction(work: (queries: Queries) => Promise<unknown>): void {
    this.#inTransaction.push(work);
  }

  /** Providers refuse a transcript in which a call has no result, so calls that will not run are answered. */
  async dropCalls(reason: string): Promise<void> {
    const { next } = this.state;
    if (!("turn" in next)) return;
    const turn = await this.turn(next.turn);
    for (const { id, name } of toolCalls(turn).slice(next.index)) {
      await this.append({ role: "tool", callId: id, name, text: `Not run: ${reason}`, isError: true });
    }
    this.emit({ type: "calls-dropped" });
  }

  /** Tells the model something before its next turn, and lets the calls of its last one run first. */
  notify(text: string): void {
    this.emit({ type: "notified", text });
  }

  /** Tells the model something now. */
  async tell(text: string): Promise<void> {
    if (this.state.journal !== null) return this.notify(text);
    // A run of `drover check` has no conversation.
    if (this.state.transcript === null) return;
    await this.dropCalls("there is a message for you first.");
    await this.append({ role: "user", text });
  }

  /**
   * A compare-and-set on the run's head. Returns undefined if another step got there first, which is what fences an
   * attempt that timed out and is still running.
   */
  async commit(run: Run, content: StepContent, requestId?: string): Promise<Position | undefined> {
    const step = await this.#store(content);
    const won = await this.store.database
      .transaction((queries) => this.#insert(queries, { runId: run.id, step, requestId }))
      .catch(unless(WriteConflict));
    return won ? { run, step, state: this.state } : undefined;
  }

  /** Makes new runs that have this step as the first of their own: a fresh run, or the branches of a fork. */
  async create(runs: Run[], content: StepContent, within?: Queries): Promise<Omit<Position, "run">> {
    const step = await this.#store(content);
    const specs = await Promise.all(runs.map(({ spec }) => this.batch.putPlainJson(spec)));
    const insert = async (queries: Queries) => {
      for (const [index, { id, name, rootId, spec }] of runs.entries()) {
        await queries.run(
          `insert into drover.runs (id, name, spec, root_id, is_subtask, head, status)
           values ($1, $2, $3, $4, $5, $6, 'running')`,
          [id, name, specs[index], rootId, spec.owner !== undefined || spec.relation === "meta-agent", step.seq - 1],
        );
        await this.#insert(queries, { runId: id, step });
      }
      await requireSources(queries, runs);
    };
    await (within ? insert(within) : this.store.database.transaction(insert));
    return { step, state: this.state };
  }

  /** For what one step asks for many times, and never changes. */
  #readOnce<Value>(hash: Hash, schema: z.ZodType<Value>): Promise<Value> {
    if (!this.#read.has(hash)) this.#read.set(hash, this.store.blobs.readJson(hash, schema));
    return this.#read.get(hash) as Promise<Value>;
  }

  /** For what this step may read back before it commits. */
  async #putReadable(value: unknown): Promise<Hash> {
    const hash = await this.batch.putJson(value);
    this.#read.set(hash, Promise.resolve(value));
    return hash;
  }

  async #link(previous: Hash | null, content: unknown, standIn?: () => unknown): Promise<Link<Hash>> {
    const item = await this.batch.putJson(content, standIn);
    const link = { hash: sha256(`${previous}:${item}`), previous, item };
    this.#links.push(link);
    return link;
  }

  async #store({ kind, intent, outcome }: StepContent): Promise<StepRecord> {
    if (this.state.isErased && !this.state.ending) throw new ErasedError();
    const record = {
      seq: this.seq,
      parent: this.#parent?.hash ?? null,
      kind,
      intent: await this.batch.putJson(intent, () => ERASED_PART),
      outcome: await this.batch.putJson(outcome, () => ERASED_PART),
      tree: this.tree,
      state: await this.batch.putJson(this.state, () => apply(this.state, { type: "erased" })),
    };
    return { ...record, hash: stepHash(record) };
  }

  async #insert(
    queries: Queries,
    { runId, step, requestId }: { runId: string; step: StepRecord; requestId?: string },
  ): Promise<boolean> {
    await this.batch.flush(queries, [step.tree, ...this.#links.map(({ hash }) => hash)]);
    const inserted = await queries.run(
      `with moved as (
         update drover.runs set head = $2, status = $3, updated_at = clock_timestamp()
         where id = $1 and head = $2 - 1 returning id, root_id
       ), charged as (${chargeSql("moved", 13)}
       ), linked as (
         insert into drover.links
         select hash, previous, item from json_to_recordset($4) as link(hash text, previous text, item text)
         on conflict do nothing
       )
       insert into drover.steps (run_id, seq, hash, parent, kind, intent, outcome, tree, state, request_id)
       select id, $2, $5, $6, $7, $8, $9, $10, $11, $12 from moved
       returning pg_notify('${RUN_CHANNEL}', run_id)`,
      [
        runId,
        step.seq,
        statusOf(this.state),
        JSON.stringify(this.#links),
        step.hash,
        step.parent,
        step.kind,
        step.intent,
        step.outcome,
        step.tree,
        step.state,
        requestId,
        ...chargeValues(this.state, this.spent),
      ],
    );
    if (inserted === 0) return false;
    for (const work of this.#inTransaction) await work(queries);
    return true;
  }
}

/** After the flush, whose lock keeps `gc` from removing a run until this transaction has ended. */
async function requireSources(queries: Queries, runs: Run[]): Promise<void> {
  const sources = runs.flatMap(({ spec }) => sourcesNamedIn(spec));
  const sql = "select unnest($1::text[]) as id except select id from drover.runs where id = any($1::text[])";
  const [gone] = sources.length === 0 ? [] : await queries.column(z.string(), sql, [sources]);
  if (gone) throw new RefusedError(`Run ${gone} has just been removed by \`drover gc\`.`);
}
