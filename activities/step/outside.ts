import type { Hold } from "../../core/run/hold.ts";
import { type OutsideAction, targetOf } from "../../core/run/outside.ts";
import type { Connection } from "../../core/sandbox/hosts.ts";
import type { Store } from "../../store/store.ts";
import { recordAction } from "../../store/trace/intents.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { ConnectionListener } from "../network/firewall.ts";
import type { Secrets } from "./secrets.ts";

/** A loop can ask for any number of connections, and the step must stay small. */
const MAX_RECORDS = 1000;
const MAX_DURABLE_TARGETS = 50;

/** All that one attempt does outside its files. Nothing happens there before it is on record. */
export class OutsideActions {
  /** Which attempt this is, once its intent is on record. Only the latest may act. */
  attempt = 0;
  /** Why the first irreversible connection is to stop the attempt, before it is made. */
  holdsFor: Hold["reason"] | undefined;
  /** The action at which it was stopped, to wait for approval. */
  heldAt: string | undefined;
  readonly connections: Connection[] = [];
  readonly #recorded = new Map<string, Promise<boolean>>();
  readonly #reached: OutsideAction[] = [];
  readonly #acting = new Set<Connection>();
  readonly #stop = new AbortController();
  readonly stopped: AbortSignal = this.#stop.signal;

  constructor(
    private readonly store: Store,
    private readonly position: Position,
    private readonly secrets: Secrets,
  ) {}

  /** Leaves out connections that failed before anything was sent. */
  get reached(): OutsideAction[] {
    const targets = [...this.#acting].filter(({ isHarmless }) => !isHarmless).map(targetOf);
    return [...this.#reached, ...[...new Set(targets)].map((target) => ({ target, tier: "irreversible" as const }))];
  }

  /** For a tool that acts by itself. Throws if it must not. */
  async announce(reach: OutsideAction): Promise<void> {
    if (!(await this.#store(reach))) throw new Error("A later attempt has taken this step over.");
    this.#reached.push(reach);
  }

  /** For one sandbox. `seen` gets its connections too. One for which there is a `refusalOf` is not made. */
  listener(seen: Connection[], refusalOf: (connection: Connection) => string | undefined): ConnectionListener {
    const keep = (connection: Connection) => {
      for (const list of [this.connections, seen]) {
        const isFirstToAct = !connection.isHarmless && list.every(({ isHarmless }) => isHarmless);
        if (list.length < MAX_RECORDS || isFirstToAct) list.push(connection);
      }
    };
    return {
      refused: keep,
      admit: async (connection) => {
        const refusal = refusalOf(connection);
        keep(refusal === undefined ? connection : Object.assign(connection, { isHarmless: true, refusal }));
        if (refusal !== undefined) return refusal;
        const target = targetOf(connection);
        if (!connection.isHarmless && this.holdsFor) {
          this.heldAt ??= target;
          this.#stop.abort();
          return "It is held for approval.";
        }
        if (!(await this.#record(target, connection.isHarmless))) return "A later attempt has taken this step over.";
        if (!connection.isHarmless && this.#acting.size < MAX_RECORDS) this.#acting.add(connection);
        return undefined;
      },
    };
  }

  #record(target: string, isHarmless: boolean): Promise<boolean> {
    const tier = isHarmless ? "reversible" : "irreversible";
    const shown = this.#recorded.size < MAX_DURABLE_TARGETS ? target : "further addresses";
    const key = `${tier} ${shown}`;
    const recording = this.#recorded.get(key) ?? this.#store({ target: shown, tier });
    this.#recorded.set(key, recording);
    return recording;
  }

  /** False if a later attempt has taken over. */
  async #store(action: OutsideAction): Promise<boolean> {
    const reach = { ...action, target: await this.secrets.redact(action.target) };
    return recordAction(this.store, this.position, { attempt: this.attempt, reach }).catch((error: unknown) => {
      // Else the command would go on, and an outage of Postgres would become its outcome.
      this.#stop.abort(error);
      throw error;
    });
  }
}
