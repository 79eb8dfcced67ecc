import { LOOP_GUARD } from "../../core/task/program.ts";
import { guardLoops } from "../../store/guard-loops.ts";
import { LoopGuard } from "../../workflows/code/loop-guard.ts";

// oxlint-disable-next-line no-implied-eval -- as the workflow runs a task's file
const evaluate = (source: string, isOver?: () => boolean) => new Function(LOOP_GUARD, source)(isOver);

test.each([
  "let n = 0; a: for (;;) for (const x of [1, 2]) if (++n > 4) break a; else continue a; return n",
  "let n = 0; do n++; while (n < 3); for (const k in { a: 1 }); while (n < 5) n++\nreturn n",
  "const f = (a) => (b) => ({ a, b }), g = () => (1, 2), h = (k = () => 3) => k(); return [f(1)(2), g(), h()]",
  "function f() { 'use strict'\n return this } return f() === undefined",
  "class A { static n = 0; static { while (A.n < 2) A.n++ } get x() { return /}/.source } *[Symbol.iterator]() { yield 1 } } return [A.n, new A().x, ...new A()]",
  "let f; for (const x of [1]) f = () => `${(() => x)()}`\nreturn [f(), (() => {})()]",
])("guarding changes neither the result nor the lines of: %s", (source) => {
  const guarded = guardLoops(source);
  expect([evaluate(guarded, () => false), evaluate(guarded)]).toEqual(Array(2).fill(evaluate(source)));
  expect(guarded.split("\n")).toHaveLength(source.split("\n").length);
});

test.each([
  "for (;;);",
  "while (true) try { do {} while (true) } catch {} finally { continue }",
  "function* all() { for (let n = 0; ; ) yield n++ } [...all()]",
  "class A { static { for (;;); } }",
  "const f = (n) => (n ? f(n - 1) + f(n - 1) : 1); f(200)",
  "return (async () => { while (true) await null })()",
  "const f = () => Promise.resolve().then(f).catch(f); return f()",
])("the guard ends: %s", async (source) => {
  let turns = 0;
  await evaluate(guardLoops(source), () => ++turns > 100);
  expect(turns).toBeGreaterThan(100);
});

describe("the guard", () => {
  function guardWithClock() {
    const clock = { nowMs: 0 };
    const guard = new LoopGuard(() => clock.nowMs);
    const work = (turns: number, eachMs: number) =>
      Array.from({ length: turns }, () => ((clock.nowMs += eachMs), guard.isOver())).includes(true);
    return { guard, work };
  }

  test("counts the time since the last answer, and stays tripped", () => {
    const { guard, work } = guardWithClock();
    expect(work(29, 100)).toBe(false);
    guard.restart();
    expect([work(29, 100), work(1, 100)]).toEqual([false, true]);
    guard.restart();
    expect([guard.isOver(), guard.error.message]).toEqual([true, expect.stringMatching(/3 seconds/)]);
  });

  test("does not count a machine's sleep", () => {
    const { work } = guardWithClock();
    expect([work(1, 3_600_000), work(1000, 0.01)]).toEqual([false, false]);
  });
});
