import type { Environment } from "../../core/task/authoring.ts";
import { LOOP_GUARD } from "../../core/task/program.ts";

/**
 * What a task's file sees in the workflow. The clock and the dice depend on the journal alone, so the function makes
 * the same choices each time that it is run. Packages are for tool handlers, which run in an activity.
 */
export function isolatedEnvironment(source: { nowMs: () => number; seed: number; isOver: () => boolean }): Environment {
  const refuse = (what: string, cure: string) => () => {
    throw new Error(`${what} cannot be used in a task's function or at the top of its file. ${cure}`);
  };
  const noTimer = refuse("A timer", "Use task.sleep.");
  const math = Object.create(Math, { random: { value: seededRandom(source.seed) } }) as Math;
  // Not a proxy of Date itself, whose frozen `now` a proxy could not replace.
  const date = new Proxy(Date.bind(undefined), {
    construct: (_, values: unknown[]) => Reflect.construct(Date, values.length > 0 ? values : [source.nowMs()]) as Date,
    get: (_, name): unknown => (name === "now" ? source.nowMs : Reflect.get(Date, name)),
  });
  const promise = new Proxy(Promise.bind(undefined), {
    get: (_, name) => {
      const member: unknown = name === "race" ? race : Reflect.get(Promise, name);
      return typeof member === "function" ? (member.bind(Promise) as unknown) : member;
    },
  });
  return {
    require: (name) => unusable(refuse(`The package ${name}`, "Use it inside a tool's handler.")),
    globals: {
      Date: date,
      Math: math,
      Promise: promise,
      setTimeout: noTimer,
      setInterval: noTimer,
      [LOOP_GUARD]: source.isOver,
    },
  };
}

/**
 * The answer to a wait. One that has lost a race is dropped for as long as nothing else listens to it. Otherwise it
 * would go on to merge a child's files, or to use up a change of state that a later wait should get.
 */
export class Wait extends Promise<unknown> {
  static override readonly [Symbol.species] = Promise;
  racesLost = 0;
  #listeners = 0;

  get isDropped(): boolean {
    return this.racesLost > 0 && this.racesLost === this.#listeners;
  }

  // oxlint-disable-next-line no-thenable -- it is a promise, and `await` calls this
  override then<A = unknown, B = never>(
    onValue?: ((value: unknown) => A | PromiseLike<A>) | null,
    onError?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.#listeners++;
    return super.then(onValue, onError);
  }
}

function race(given: Iterable<unknown>): Promise<unknown> {
  const all = [...given].map((each) => (each instanceof Wait ? each : Promise.resolve(each)));
  const first = new Promise((resolve, reject) => all.forEach((each) => void each.then(resolve, reject)));
  const settle = () => all.forEach((each) => each instanceof Wait && each.racesLost++);
  first.then(settle, settle);
  return first;
}

/** Can be imported from, to any depth, and throws only when something of it is called. */
function unusable(refuse: () => never): unknown {
  const stub: object = new Proxy(function () {}, {
    get: (_, name) => (name === "__esModule" ? true : name === Symbol.toPrimitive ? refuse : stub),
    // A bundle's imports inherit from the module's prototype.
    getPrototypeOf: () => stub,
    apply: refuse,
    construct: refuse,
  });
  return stub;
}

/** A linear congruential generator: enough for sampling, and no use for secrets. */
function seededRandom(seed: number): () => number {
  let state = seed >>> 0;
  return () => (state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0) / 2 ** 32;
}
