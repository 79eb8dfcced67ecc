import { type Reach, targetOf } from "../../core/run/outside.ts";
import type { Connection } from "../../core/sandbox/hosts.ts";
import type { Attendant } from "../network/index.ts";

/** A loop can ask for any number of connections, and the step must stay small. */
const MAX_RECORDS = 1000;
const MAX_DURABLE_TARGETS = 50;

interface OutsideOptions {
  /** Makes it durable. False if the attempt has been fenced. */
  record: (reach: Reach) => Promise<boolean>;
  /** Called in place of an irreversible action that needs approval. It must end the attempt. */
  hold?: (target: string) => void;
}

/** All that one attempt does outside its files. Nothing happens there before it is on record. */
export class Outside {
  readonly connections: Connection[] = [];
  readonly #recorded = new Map<string, Promise<boolean>>();
  readonly #reached: Reach[] = [];
  readonly #acting = new Set<Connection>();

  constructor(private readonly options: OutsideOptions) {}

  /** Leaves out connections that failed before anything was sent. */
  get reached(): Reach[] {
    const targets = [...this.#acting].filter(({ isHarmless }) => !isHarmless).map(targetOf);
    return [...this.#reached, ...[...new Set(targets)].map((target) => ({ target, tier: "irreversible" as const }))];
  }

  /** For a tool that acts by itself. Throws if it must not. */
  async announce(reach: Reach): Promise<void> {
    if (!(await this.options.record(reach))) throw new Error("A later attempt has taken this step over.");
    this.#reached.push(reach);
  }

  /** For one sandbox. `seen` gets its connections too. */
  attendant(seen: Connection[]): Attendant {
    const keep = (connection: Connection) => {
      for (const list of [this.connections, seen]) {
        const isFirstToAct = !connection.isHarmless && list.every(({ isHarmless }) => isHarmless);
        if (list.length < MAX_RECORDS || isFirstToAct) list.push(connection);
      }
    };
    return {
      refused: keep,
      admit: async (connection) => {
        keep(connection);
        const target = targetOf(connection);
        if (!connection.isHarmless && this.options.hold) {
          this.options.hold(target);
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
    const recording = this.#recorded.get(key) ?? this.options.record({ target: shown, tier });
    this.#recorded.set(key, recording);
    return recording;
  }
}
