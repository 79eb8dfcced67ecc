import type { Json } from "../../core/json.ts";
import type { StateValue, ValueChange } from "../../core/shared-state.ts";
import type { Duration } from "../../core/units.ts";

/** The shared state, for a task's code. Each call is one step. A conflict or any other refusal throws `EffectError`. */
export class StateEffects {
  constructor(private readonly ask: <Value>(tool: string, args: object) => Promise<Value>) {}

  get<Value = Json>(key: string): Promise<StateValue<Value>> {
    return this.ask("state_get", { key });
  }

  /** Checked against the version that this run last read, if it has read the field. */
  set(key: string, value: Json, options: { ifVersion?: number } = {}): Promise<StateValue> {
    return this.#one({ key, op: "set", value, ...options });
  }

  append(key: string, item: Json): Promise<StateValue> {
    return this.#one({ key, op: "append", value: item });
  }

  increment(key: string, by = 1): Promise<StateValue> {
    return this.#one({ key, op: "increment", value: by });
  }

  /** All or none. */
  update(changes: ValueChange[]): Promise<StateValue[]> {
    return this.ask("state_update", { changes });
  }

  /** Resolves with the fencing token, which this run's writes to the field then carry by themselves. */
  lease(key: string, duration?: Duration): Promise<number> {
    return this.ask("state_lease", { key, duration });
  }

  async release(key: string): Promise<void> {
    await this.ask("state_lease", { key, release: true });
  }

  /** Until the field has a version that this run has not seen, or the value `equals`. */
  wait<Value = Json>(key: string, options: { equals?: Json; timeout?: Duration } = {}): Promise<StateValue<Value>> {
    return this.ask("state_wait", { key, ...options });
  }

  async #one(change: ValueChange): Promise<StateValue> {
    const [written] = await this.ask<[StateValue]>("state_update", { changes: [change] });
    return written;
  }
}
