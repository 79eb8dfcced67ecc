import fc from "fast-check";
import { afterAnswer, repeatedBy, withAnswers } from "../../core/run/repeats.ts";

const call = (tool: string, args: number) => ({ tool, intent: `${tool} ${args}` });
const madeOf = (calls) => calls.map((each, seq) => ({ run: "run", seq, ...each }));

/** Which of these calls are held, if the owner gives each the same answer. */
function holdsOf(made, calls, isApproved = true) {
  return calls.map((each) => {
    const isHeld = repeatedBy(made, each) !== undefined;
    if (isHeld) made = afterAnswer(made, each, isApproved);
    return isHeld;
  });
}

test("the owner is asked once for each call that was made, whatever its arguments are now", () => {
  const made = madeOf([call("mail", 1), call("mail", 2)]);
  const calls = [call("pay", 1), call("mail", 3), call("mail", 4), call("mail", 5)];
  expect(holdsOf(made, calls)).toEqual([false, true, true, false]);
  expect(holdsOf([{ run: "run", seq: 1 }], calls)).toEqual([true, false, false, false]);
});

test("code that tries a denied call again is held again", () => {
  const made = madeOf([call("mail", 1)]);
  expect(holdsOf(made, [call("mail", 1), call("mail", 1), call("mail", 2)], false)).toEqual([true, true, false]);
  expect(holdsOf(made, [call("mail", 2), call("mail", 3)], false)).toEqual([true, true]);
});

test("what a sub-task was allowed is not asked again, and what it never knew of still is", () => {
  const ours = madeOf([call("mail", 1), call("pay", 1)]);
  const theirs = afterAnswer(ours.slice(0, 1), call("mail", 1), true);
  expect(holdsOf(withAnswers(ours, theirs), [call("mail", 1), call("pay", 1)])).toEqual([false, true]);
});

test("in whatever order the calls come again, each that was made is held as often as it was made", () => {
  const calls = fc.array(fc.tuple(fc.constantFrom("mail", "pay"), fc.nat(3)).map(([tool, args]) => call(tool, args)));
  const property = fc.property(calls, calls, (before, again) => {
    const holds = holdsOf(madeOf(before), again);
    const countIn = (list, { intent }) => list.filter((each) => each.intent === intent).length;
    return again.every((each, index) => holds[index] || countIn(again.slice(0, index), each) >= countIn(before, each));
  });
  expect(() => fc.assert(property, { seed: 20270102, numRuns: 500 })).not.toThrow();
});
