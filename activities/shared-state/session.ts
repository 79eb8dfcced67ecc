import { RefusedError } from "../../core/errors.ts";
import type { Json } from "../../core/json.ts";
import { withSecret } from "../../core/run/privacy.ts";
import { fieldOf, mayWrite, type Shared, type StateValue } from "../../core/shared-state.ts";
import type { Keyring } from "../../store/blobs/keys.ts";
import { type Actor, cellOf, type NewEntry, readSnapshot, type Snapshot } from "../../store/shared-state/log.ts";
import { actorOf, appendWithStep, type Membership, membershipOf } from "../../store/shared-state/runs.ts";
import { keyringFor, valueOf } from "../../store/shared-state/values.ts";
import type { StepContext } from "../step/context.ts";

export type OpenSnapshot = Snapshot & { keyring: Keyring };

/** One attempt's dealings with its run's scope. All that it changes is in the attempt's draft. */
export class StateSession {
  private constructor(
    readonly context: StepContext,
    readonly membership: Membership,
  ) {}

  /** Undefined, at no cost, for a run without `state`. */
  static async of(context: StepContext): Promise<StateSession | undefined> {
    const { draft, position } = context;
    const membership = draft.state.shared && membershipOf(position.run.id, await draft.task(), draft.state);
    return membership && new StateSession(context, membership);
  }

  get shared(): Shared {
    return this.context.draft.state.shared ?? this.membership.shared;
  }

  get actor(): Actor {
    return actorOf(this.membership, this.context.position.run.id, this.context.draft.seq);
  }

  get isCode(): boolean {
    return this.context.position.state.journal !== null;
  }

  update(changes: Partial<Shared>): void {
    this.context.draft.record({ shared: { ...this.shared, ...changes } });
  }

  async snapshot(keys: string[] = [], { upTo }: { upTo?: number } = {}): Promise<OpenSnapshot> {
    const { database, blobs } = this.context.store;
    const snapshot = await readSnapshot(database, { ...this.membership.view, upTo }, { keys });
    return { ...snapshot, keyring: await keyringFor(blobs.keys, snapshot, keys) };
  }

  /** For the runtime's own eyes. */
  peek(snapshot: OpenSnapshot, key: string): StateValue {
    return valueOf(snapshot.keyring, cellOf(snapshot, key), snapshot.nowMs);
  }

  /** The version of a field on which the run's present call rests. */
  lastRead(key: string): number | undefined {
    return this.shared.known?.[key] ?? this.shared.seen[key];
  }

  /**
   * Call before the run is given a value: its next write to the field is checked against this version. A model has
   * made all the calls of a turn before it reads any result, so for those this counts only if it `isForeseen`.
   */
  reveal(snapshot: Snapshot, key: string, current: StateValue, { isForeseen = false } = {}): void {
    if (current.absent === undefined) this.guard(snapshot, key, current.value);
    const isInTurn = "turn" in this.context.position.state.next;
    const known = isInTurn
      ? { ...this.shared.known, [key]: isForeseen ? current.version : (this.lastRead(key) ?? 0) }
      : undefined;
    this.update({ seen: { ...this.shared.seen, [key]: current.version }, known });
  }

  /** If the field is sensitive, this step and all later ones are encrypted, and the trace masks the value. */
  guard({ definition, keyId }: Snapshot, key: string, value: Json): void {
    if (!fieldOf(definition, key)?.sensitive || keyId === null) return;
    const { draft } = this.context;
    const { state } = draft;
    if (this.isCode && state.seal === undefined)
      throw new RefusedError(`The scope had no sensitive field when this run began. Start a new run to use ${key}.`);
    draft.emit({ type: "sealed", seal: withSecret(state.seal ?? { keyId, fields: [], texts: [] }, key, value) });
  }

  /** For a value that the run names itself. Any text could be named, so only a writer's is masked all over the trace. */
  guardGiven(snapshot: Snapshot, key: string, value: Json): void {
    this.guard(snapshot, key, mayWrite(fieldOf(snapshot.definition, key) ?? {}, this.membership.role) ? value : null);
  }

  append({ revision }: Snapshot, entries: NewEntry[]): void {
    appendWithStep(this.context.draft, this.membership.view, { revision, entries });
  }
}
