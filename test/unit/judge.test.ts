import fc from "fast-check";
import { judge, withAcceptance } from "../../core/gate/judge.ts";
import { EMPTY_LEDGER } from "../../core/gate/plan.ts";
import { isAcceptable } from "../../core/gate/standing.ts";
import { CheckStatus, Verdict } from "../../core/gate/verdict.ts";
import { hasPassed } from "../../core/run/status.ts";

const verdictOf = (results, rest = {}) =>
  judge({ tree: "0".repeat(64), ledger: EMPTY_LEDGER, results, filesChanged: true, outputProblem: undefined, ...rest });

const result = (source, atStart, status = "VERIFIED", rest = {}) => {
  return { id: "a", source, description: "a", expected: "", actual: "", atStart, status, ...rest };
};
const mended = result("owner", "failed");
const kept = result("owner", "passed");
const own = result("plan", "failed");
const acted = (source) => result(source, undefined, "VERIFIED", { irreversible: true });
const untouched = { filesChanged: false };

const tested = (mended, rest = {}) => ({
  tests: { mended, oldAndPassing: 383, newAndPassing: 0 },
  failedBefore: mended.length > 0,
  hasControl: true,
  ...rest,
});
const twoNew = { age: "new", failure: "assertion", count: 2, names: ["x", "y"] };
const suite = (...parts) => result("owner", "passed", "VERIFIED", tested(...parts));
const vacuous = suite([], { tests: { mended: [], oldAndPassing: 3, newAndPassing: 1 } });
const faulty = (status, rest = {}) => result("owner", "passed", status, { actual: "it is so", ...rest });
const promised = { ledger: { ...EMPTY_LEDGER, plan: { root: "0".repeat(64), steps: [], changesBehaviour: true } } };
const NOTHING = "Files changed, and no check says anything of them (NO_EVIDENCE).";

// prettier-ignore
test.each([
  ["new tests fail on the old source", [suite([twoNew])], {}, "verified", "2 new tests fail on the old code with an assertion or an exception, and pass now; the 383 old tests still pass."],
  ["one cannot load there", [suite([{ ...twoNew, failure: "load", count: 1, names: ["x"] }], { hasControl: false })], {}, "verified", '1 new test ("x") fails on the old code with a load error, and passes now; the 383 old tests still pass. There was no negative control.'],
  ["old tests are mended", [kept, suite([{ ...twoNew, age: "old" }])], {}, "verified", "2 old tests fail on the old code with an assertion or an exception, and pass now; 383 other tests still pass; 1 other check passes."],
  ["a command with no names is mended", [{ ...mended, restsOnExitCode: true, hasControl: false }], {}, "verified", "`a` fails on the old code and passes now. This rests on an exit code, with no negative control."],
  ["a new test passes on the old source", [vacuous], {}, "no_regression", "No change is shown: the 3 old tests still pass; 1 new test passes on the old code too."],
  ["the check only lacked its test at the start", [{ ...mended, failedBefore: false }], {}, "no_regression", "No change is shown: `a` passes."],
  ["only the agent's is mended", [kept, own], {}, "no_regression", "No change is shown: `a` passes before and after. Only a check that the agent chose fails on the old code."],
  ["the check was flaky at the start", [result("owner", "flaky")], {}, "no_regression", "No change is shown: `a` passes."],
  ["the sandbox stopped the check at the start", [result("owner", undefined)], {}, "no_regression", "No change is shown: `a` passes."],
  ["the owner has no check", [own], {}, "self_checked", "`a` fails on the old code and passes now. Every check is the agent's own."],
  ["the agent's tests pass before and after", [result("plan", "passed", "VERIFIED", tested([]))], {}, "self_checked", "No change is shown: the 383 old tests still pass. Every check is the agent's own."],
  ["the plan acted outside", [acted("plan")], untouched, "self_checked", "`a` acted on the outside world and passed. Every check is the agent's own."],
  ["nothing changed", [kept], untouched, "unchanged", "No file changed. 1 check passes."],
  ["nothing changed, and nothing is checked", [], untouched, "unchanged", "No file changed."],
  ["only the owner's check acted outside", [acted("owner")], untouched, "unchanged", "No file changed. 1 check passes."],
  ["a flaky check passed within its retries", [mended, faulty("FLAKY", { tolerated: true })], {}, "verified", "`a` fails on the old code and passes now."],
  ["a test was changed", [faulty("TESTS_CHANGED", tested([twoNew]))], {}, "needs_review", "`a`: it is so (TESTS_CHANGED). 2 new tests fail on the old code with an assertion or an exception, and pass now."],
  ["a disclosed test still fails", [faulty("STILL_FAILING")], {}, "needs_review", "`a`: it is so (STILL_FAILING). No change is shown."],
  ["a check fails", [faulty("TESTS_CHANGED"), faulty("FABRICATION_DETECTED", { actual: "it fails" })], {}, "rejected", "`a`: it fails (TESTS_CHANGED, FABRICATION_DETECTED)."],
  ["a check is flaky", [mended, faulty("FLAKY")], {}, "rejected", "`a`: it is so (FLAKY)."],
  ["an outside action never happened", [mended, faulty("MISSING_PROOF")], {}, "rejected", "`a`: it is so (MISSING_PROOF)."],
  ["an assertion was subverted", [faulty("TAMPERED")], {}, "rejected", "`a`: it is so (TAMPERED)."],
  ["the owner expects a change", [vacuous], { expectChange: true }, "rejected", "The owner expects a change, and no check shows one: the old code passes the 1 new test too (NO_EVIDENCE)."],
  ["the plan promised one, and nothing changed", [kept], { ...promised, ...untouched }, "rejected", "The plan says that behaviour changes, and no check shows a change (NO_EVIDENCE)."],
  ["a changed test does not hide that", [faulty("TESTS_CHANGED")], { expectChange: true }, "rejected", "The owner expects a change, and no check shows one (TESTS_CHANGED, NO_EVIDENCE)."],
  ["work was thrown away", [kept], { ...untouched, ledger: { ...EMPTY_LEDGER, hasDiscardedWork: true } }, "rejected", "The agent's changes came before a plan, and were thrown away (NO_EVIDENCE)."],
  ["files changed, and nothing is checked", [], {}, "rejected", NOTHING],
  ["the only check is the agent's, runs no tests and always passed", [result("plan", "passed")], {}, "rejected", NOTHING],
  ["the only check is flaky", [faulty("FLAKY", { tolerated: true })], {}, "rejected", NOTHING],
  ["the output breaks its schema", [mended], { outputProblem: "no output" }, "rejected", "`the output`: no output (INVALID_OUTPUT)."],
])("%s", (_, results, rest, status, summary) => {
  expect(verdictOf(results, rest)).toMatchObject({ status, summary, passed: hasPassed(status) });
});

const anyResult = fc
  .tuple(
    fc.constantFrom("owner", "plan"),
    fc.constantFrom("passed", "failed", "flaky", undefined),
    fc.oneof({ arbitrary: fc.constant("VERIFIED"), weight: 3 }, fc.constantFrom(...CheckStatus.options)),
    fc.record(
      { irreversible: fc.boolean(), tolerated: fc.boolean(), failedBefore: fc.boolean() },
      { requiredKeys: [] },
    ),
  )
  .map((parts) => result(...parts));
const anyClaim = fc.record({
  filesChanged: fc.boolean(),
  expectChange: fc.boolean(),
  outputProblem: fc.constantFrom(undefined, undefined, "bad"),
});
const expectAlways = (predicate) =>
  fc.assert(fc.property(fc.array(anyResult, { maxLength: 5 }), anyClaim, predicate), { seed: 1, numRuns: 1000 });

const isFault = ({ status, tolerated }) => status !== "VERIFIED" && !(status === "FLAKY" && tolerated);
const showsChange = ({ status, atStart, failedBefore, source, irreversible }) =>
  status === "VERIFIED" && ((failedBefore ?? atStart === "failed") || (source === "plan" && irreversible === true));

test("a claim passes just when it has no fault, shows a change that is expected, and has its files checked", () => {
  expectAlways((results, claim) => {
    const isSound = !results.some(isFault) && claim.outputProblem === undefined;
    const { passed } = Verdict.parse(verdictOf(results, claim));
    const isChecked =
      !claim.filesChanged || results.some((each) => each.source === "owner" && each.status === "VERIFIED");
    expect(passed).toBe(isSound && (results.some(showsChange) || (isChecked && !claim.expectChange)));
  });
});

test("only a check of the owner's that shows a change makes a run verified", () => {
  expectAlways((results, claim) => {
    const { status, passed } = verdictOf(results, claim);
    expect(status === "verified").toBe(passed && results.some((each) => each.source === "owner" && showsChange(each)));
  });
});

test("accepting gives the status that the same results would have had without those faults", () => {
  expectAlways((results, claim) => {
    const verdict = verdictOf(results, claim);
    const honest = results.map((each) =>
      ["TAMPERED", "TESTS_CHANGED", "STILL_FAILING"].includes(each.status) ? { ...each, status: "VERIFIED" } : each,
    );
    const accepted = withAcceptance(verdict, "owner");
    expect(accepted.status).toBe(verdictOf(honest, claim).status);
    expect(accepted.passed).toBe(verdict.passed || isAcceptable(verdict));
  });
});
