import fc from "fast-check";
import { RefusedError } from "../../core/errors.ts";
import { apply, due, initialState } from "../../core/run/machine.ts";
import { FATES } from "../../core/run/moves.ts";
import { MAX_UNDO_TRIES } from "../../core/run/revert.ts";
import { RunState } from "../../core/run/state.ts";
import { hasEnded, hasPassed } from "../../core/run/status.ts";

const hash = (number: number) => number.toString(16).padStart(64, "0");
const origin = { tree: hash(0), seq: 0, excluded: hash(0) };
const begin = (task) =>
  initialState(task, { task: hash(0), origin, baseline: hash(0), ledger: hash(0), budgetId: "first" });
const turn = (...tools: string[]) => ({
  role: "assistant",
  model: "script:x",
  parts: tools.map((name, index) => ({ type: "tool_call", id: `${index}`, name, arguments: "{}" })),
});
const after = (state, ...events) => events.reduce(apply, state);
const TASK = { prompt: "Work." };
const takes = (message) => ({ type: "turn-taken", message, turn: hash(1), tokens: 10, isCutOff: false });
const atWork = () => apply(begin(TASK), { type: "baseline-done", task: TASK });
const reverts = (step, seq) => ({ type: "reverted", step, seq, undo: [] });
const forks = (head, more = {}) => ({ type: "forked", head, isSteered: false, rules: {}, pauseAtTurn: null, ...more });
const judged = (status, isFinal) => ({ type: "judged", verdict: hash(2), isFinal, ending: { status, summary: "" } });

test("a run goes through its setup, the baseline, a turn, each of its calls and the verdict", () => {
  const [task, message] = [{ ...TASK, setup: ["one", "two"] }, turn("bash", "finish")];
  const events = [
    ...task.setup.map(() => ({ type: "setup-done", task, tree: hash(3) })),
    { type: "baseline-done", task },
    takes(message),
    { type: "call-answered", message },
    judged("verified", true),
  ];
  const states = events.map((_, index) => after(begin(task), ...events.slice(0, index)));
  expect(states.map((state) => due(state).effect)).toEqual(["setup", "setup", "baseline", "model", "tool", "verify"]);
  expect(due(after(begin(task), ...events)).status).toBe("verified");
});

test("a rejected claim goes back to the model until no attempt is left", () => {
  const claim = [takes(turn()), judged("rejected", false), { type: "call-answered", message: turn() }];
  expect(due(after(atWork(), ...claim, ...claim))).toMatchObject({ status: "running", effect: "model" });
  expect(due(after(atWork(), ...claim, ...claim, ...claim)).status).toBe("rejected");
});

test("a full window makes the next turn a compaction", () => {
  const state = after(atWork(), takes(turn("bash")), { type: "calls-dropped" });
  const effectAt = (contextTokens) =>
    due(state, { model: { model: "chat:x", modelOptions: { contextTokens } } }).effect;
  expect([effectAt(11), effectAt(100)]).toEqual(["compact", "model"]);
});

test("each revert of an ended run names its own step, and keeps a pause of the owner's", () => {
  const ended = apply(atWork(), { type: "cancelled" });
  expect(after(ended, reverts(atWork(), 4), reverts(atWork(), 2)).pause).toBe("It was reverted to step 2.");
  expect(after(atWork(), { type: "paused", reason: "Lunch." }, reverts(atWork(), 2)).pause).toBe("Lunch.");
});

test("a compensation that keeps failing is given up, and a revert that 0.1.0 left unfinished goes on", () => {
  const stored = RunState.parse({ ...atWork(), undo: [7, 3] });
  const failures = Array(MAX_UNDO_TRIES).fill({ type: "compensation-failed", mayRetry: true });
  expect(after(stored, ...failures.slice(1)).undo).toEqual([{ seq: 7, failures: MAX_UNDO_TRIES - 1 }, { seq: 3 }]);
  expect(after(stored, ...failures).undo).toEqual([{ seq: 3 }]);
});

test("a fork of passed work stays passed, unless it is steered or gets another task", () => {
  const passed = apply(atWork(), judged("verified", true));
  const newTask = { type: "task-changed", task: hash(4), limits: passed.limits, isCode: false, needsBaseline: true };
  expect(due(apply(passed, forks(passed))).status).toBe("verified");
  expect(due(apply(passed, forks(passed, { isSteered: true }))).status).toBe("running");
  expect(after(passed, forks(passed), newTask)).toMatchObject({
    verdict: null,
    ending: null,
    next: { type: "baseline" },
  });
});

test("the table has a row for each field, and a state cannot be assigned to", () => {
  expect(Object.keys(FATES).sort()).toEqual(Object.keys(RunState.shape).sort());
  expect(() => Object.assign(atWork(), { pause: "" })).toThrow(TypeError);
});

/** Plays the effects and the people around one run. `pick` is the only source of chance. */
class World {
  readonly history;
  readonly #turns = new Map();

  constructor(
    readonly task,
    readonly pick: (count: number) => number,
  ) {
    this.history = [begin(task)];
  }

  get state() {
    return this.history.at(-1);
  }

  one<Item>(...items: Item[]): Item {
    return items[this.pick(items.length)];
  }

  /** The events of the step that the workflow would take now. */
  work() {
    const { task, state, history } = this;
    const { status, effect, blocked } = due(state);
    if (status !== "running") return [];
    if (blocked) return [{ type: "paused", reason: blocked }];
    const id = hash(history.length);
    const obstructed = { type: "obstructed", reason: "Stopped.", needs: {} };
    const unlessStopped = (event) => [state.next.isWaived ? event : this.one(event, event, obstructed)];
    if (effect === "compensate") return this.compensation();
    if (effect === "setup") return unlessStopped({ type: "setup-done", task, tree: id });
    if (effect === "baseline") return unlessStopped({ type: "baseline-done", task });
    const spent = { type: "spent", usage: { steps: 1, turns: effect === "model" ? 1 : 0 } };
    if (effect === "model") {
      const message = this.one(turn(), turn("bash"), turn("bash", "http"), turn("bash", "finish"));
      this.#turns.set(id, message);
      return [{ ...takes(message), turn: id }, spent];
    }
    const answered = { type: "call-answered", message: this.#turns.get(state.next.turn) };
    const held = (reason) => ({
      type: "held",
      hold: { id, reason, intent: id, summary: "", seq: history.length, deadline: "" },
    });
    if (effect === "verify") return [this.one(judged("verified", true), judged("rejected", false)), answered, spent];
    return this.one(
      [answered, spent],
      [
        { type: "recorded", records: { outside: id, madeCalls: id } },
        { type: "children-started", ids: [id] },
        answered,
        spent,
      ],
      [{ type: "sealed", seal: { keyId: "key", fields: [], texts: [] } }, answered, spent],
      [answered, held("diff"), spent],
      state.decision ? [answered, spent] : [held("rule")],
    );
  }

  /** Stopping sub-tasks can bring more to undo, and the last try says whether all is undone. */
  compensation() {
    const failed = (mayRetry) => ({ type: "compensation-failed", mayRetry });
    const tried = this.one({ type: "compensated" }, failed(true), failed(true), failed(true), failed(false));
    const { undo } = apply(this.state, tried);
    if (tried.type === "compensated" && this.pick(4) === 1)
      return [tried, { type: "undo-queued", undo: [{ run: "sub-task", seq: this.history.length }, ...undo] }];
    const isShort = undo.length === 0 && tried.type !== "compensated";
    return isShort ? [tried, { type: "revert-fell-short", to: 0, detail: "one is left." }] : [tried];
  }

  /** Anything that a person might send, whether or not it makes sense now. */
  intervention() {
    const { state, history } = this;
    const seq = this.pick(history.length);
    const given = { task: hash(seq), origin, baseline: hash(seq), ledger: hash(seq), budgetId: `${history.length}` };
    return this.one(
      { type: "paused", reason: "Asked." },
      { type: "resumed" },
      { type: "resumed", limits: { steps: state.usage.steps + 5 } },
      { type: "cancelled" },
      {
        type: "decided",
        holdId: this.one(state.hold?.id, state.hold?.id, "stale") ?? "",
        isApproved: this.one(true, false),
      },
      { type: "rules-set", rules: { supervisor: ["*"] } },
      { ...reverts(history[seq], seq), undo: this.one([], [], [{ seq }], [{ seq }, { run: "sub-task", seq }]) },
      { ...forks(state, { isSteered: this.one(true, false), pauseAtTurn: this.one(null, 1) }), at: history[seq] },
      state.ending && state.undo.length === 0 ? { type: "continued", ...given } : { type: "resumed" },
    );
  }

  take(events) {
    this.history.push(after(events[0].at ?? this.state, ...events));
  }
}

const isSameStep = (a, b) => a.run === b.run && a.seq === b.seq;

/** What must hold of every step, by name. */
const INVARIANTS = {
  "a state can be stored": ({ now }) => RunState.safeParse(now).success,
  "an ended run is neither paused nor held": ({ now }) => !now.ending || (now.pause === null && now.hold === null),
  "an intent is never both held and answered": ({ now }) => !(now.hold && now.decision),
  "an answer is for a call that is due": ({ now }) => !now.decision || now.ending || "turn" in now.next,
  "only a verdict passes a run": ({ now }) => !hasPassed(due(now).status) || now.verdict !== null,
  "compensations come before all else": ({ now }) => now.undo.length === 0 || due(now).effect === "compensate",
  "a compensation has a bounded number of tries": ({ was, now, type }) =>
    now.undo.every(({ failures = 0 }) => failures < MAX_UNDO_TRIES) &&
    (type !== "compensation-failed" ||
      now.undo.length < was.undo.length ||
      now.undo[0].failures === (was.undo[0].failures ?? 0) + 1),
  "a compensation that has succeeded, or may have, is not due again": ({ was, now, event }) =>
    (event.type !== "compensated" && event.mayRetry !== false) ||
    !now.undo.some((each) => isSameStep(each, was.undo[0])),
  "a compensation leaves the queue only by a try, a move or a cancellation": ({ was, now, type }) =>
    ["reverted", "forked", "cancelled"].includes(type) ||
    was.undo.slice(type.startsWith("compensat") ? 1 : 0).every((each) => now.undo.includes(each)),
  "a cancellation ends the run, also in a revert": ({ now, type }) => type !== "cancelled" || hasEnded(due(now).status),
  "a run does not go on by itself after its last compensation has failed": ({ now, type }) =>
    type !== "compensation-failed" || now.undo.length > 0 || due(now).status !== "running",
  "a move takes back the leave to repeat a call": ({ now, event }) =>
    !(event.step ?? event.at) || now.madeCalls === (event.step ?? event.at).madeCalls,
  "only a move opens an ended run": ({ was, now, isMove }) => isMove || !was.ending || now.ending === was.ending,
  "no approval survives a move": ({ now, isMove }) => !isMove || (now.decision === null && now.hold === null),
  "no move forgets what was done outside": ({ was, now, isMove }) => !isMove || now.outside === was.outside,
  "no move raises a limit": ({ was, now, isMove }) => !isMove || now.limits === was.limits,
  "only a follow-up gets a new budget": ({ was, now, type }) => type === "continued" || now.budgetId === was.budgetId,
  "a run's usage never falls": ({ was, now, type }) => type === "forked" || now.usage.steps >= was.usage.steps,
  "a run stays sealed": ({ was, now, type }) => type === "forked" || !was.seal || now.seal !== undefined,
  "a run keeps its supervisors": ({ was, now, type }) =>
    type === "forked" || !was.rules.supervisor || now.rules.supervisor,
  "a fork owns none of its parent's runs or compensations": ({ now, type }) =>
    type !== "forked" || now.children.length + now.undo.length === 0,
  "a revert does not restart an ended run": ({ was, now, type }) =>
    type !== "reverted" || !was.ending || now.ending || now.pause !== null,
  "no step goes past the limit": ({ was, now }) =>
    now.usage.steps <= was.usage.steps || now.usage.steps - now.stepsBefore <= now.limits.steps,
};

test("whatever happens to a run, the invariants hold, and it can be brought to an end", () => {
  const seen = new Set();
  const chances = fc.array(fc.nat(2519), { minLength: 150, maxLength: 150 });
  const property = fc.property(fc.nat(2), fc.integer({ min: 3, max: 20 }), chances, (setups, steps, numbers) => {
    const task = { ...TASK, setup: Array(setups).fill("install"), limits: { steps } };
    const world = new World(task, (count) => (numbers.pop() ?? 0) % count);
    while (numbers.length > 0) {
      const work = world.pick(4) > 0 ? world.work() : [];
      const events = work.length > 0 ? work : [world.intervention()];
      const [was, { type }] = [world.state, events[0]];
      try {
        world.take(events);
      } catch (error) {
        const mustWork = work.length > 0 || (type === "cancelled" && was.undo.length > 0);
        if (mustWork || !(error instanceof RefusedError)) throw error;
        continue;
      }
      const step = {
        was,
        now: world.state,
        type,
        event: events[0],
        isMove: ["reverted", "forked", "continued"].includes(type),
      };
      const broken = Object.keys(INVARIANTS).find((name) => !INVARIANTS[name](step));
      if (broken) throw new Error(`After ${type}, this is not true: ${broken}`);
      seen.add(type).add(due(world.state).status);
    }
    // With no more chance, every effect succeeds, so only what waits for the owner can be in the way.
    for (let left = 50; left > 0 && !hasEnded(due(world.state).status); left--) {
      const { hold, usage } = world.state;
      const work = world.work();
      const owner = hold
        ? { type: "decided", holdId: hold.id, isApproved: true }
        : { type: "resumed", limits: { steps: usage.steps + 50 } };
      world.take(work.length > 0 ? work : [owner]);
    }
    return hasEnded(due(world.state).status);
  });
  fc.assert(property, { seed: 20270102, numRuns: 1000, endOnFailure: true });
  expect([...seen]).toEqual(
    expect.arrayContaining([
      "waiting",
      "paused",
      "verified",
      "rejected",
      "decided",
      "compensated",
      "compensation-failed",
      "continued",
    ]),
  );
});
