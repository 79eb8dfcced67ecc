import fc from "fast-check";
import { EMPTY_LEDGER } from "../../core/gate/plan.ts";
import { CheckStatus, isOnlyTampered, judge, Verdict, withTamperingAccepted } from "../../core/gate/verdict.ts";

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

// prettier-ignore
test.each([
  ["the owner's check is mended", [mended], {}, "verified", "1 of 1 artifact verified, 1 of them the owner's."],
  ["only the agent's is mended", [kept, own], {}, "verified", "Only the agent's own checks show a change. 2 of 2 artifacts verified, 1 of them the owner's."],
  ["the owner has no check", [own], {}, "self_checked", "1 of 1 artifact verified, all of them the agent's own."],
  ["nothing changed", [kept], untouched, "unchanged", "No file changed. 1 of 1 artifact verified."],
  ["nothing changed, and nothing is checked", [], untouched, "unchanged", "No file changed."],
  ["the plan acted outside", [acted("plan")], untouched, "self_checked", "1 of 1 artifact verified, all of them the agent's own."],
  ["only the owner's check acted outside", [acted("owner")], untouched, "unchanged", "No file changed. 1 of 1 artifact verified."],
  ["a flaky check passed within its retries", [mended, result("owner", "passed", "FLAKY", { tolerated: true })], {}, "verified", "1 of 2 artifacts verified, 1 of them the owner's."],
  ["a check fails", [mended, result("plan", "failed", "FABRICATION_DETECTED")], {}, "rejected", "1 of 2 artifacts verified: FABRICATION_DETECTED."],
  ["a check is flaky", [mended, result("owner", "passed", "FLAKY")], {}, "rejected", "1 of 2 artifacts verified: FLAKY."],
  ["a step was never proved", [mended, result("plan", "failed", "MISSING_PROOF")], {}, "rejected", "1 of 2 artifacts verified: MISSING_PROOF."],
  ["the pass depends on a protected path", [result("owner", "failed", "TAMPERED")], {}, "rejected", "0 of 1 artifact verified: TAMPERED."],
  ["tampering shows no change either", [result("owner", "passed", "TAMPERED")], {}, "rejected", "0 of 2 artifacts verified: TAMPERED, NO_EVIDENCE."],
  ["every check passed at the start", [kept], {}, "rejected", "1 of 2 artifacts verified: NO_EVIDENCE."],
  ["the check was flaky at the start", [result("owner", "flaky")], {}, "rejected", "1 of 2 artifacts verified: NO_EVIDENCE."],
  ["the sandbox stopped the check at the start", [result("owner", undefined)], {}, "rejected", "1 of 2 artifacts verified: NO_EVIDENCE."],
  ["files changed, and nothing is checked", [], {}, "rejected", "0 of 1 artifact verified: NO_EVIDENCE."],
  ["the output breaks its schema", [mended], { outputProblem: "no output" }, "rejected", "1 of 2 artifacts verified: INVALID_OUTPUT."],
])("%s", (_, results, rest, status, summary) => {
  expect(verdictOf(results, rest)).toMatchObject({ status, summary, passed: status !== "rejected" });
});

const anyResult = fc
  .tuple(
    fc.constantFrom("owner", "plan"),
    fc.constantFrom("passed", "failed", "flaky", undefined),
    fc.oneof({ arbitrary: fc.constant("VERIFIED"), weight: 3 }, fc.constantFrom(...CheckStatus.options)),
    fc.record({ irreversible: fc.boolean(), tolerated: fc.boolean() }, { requiredKeys: [] }),
  )
  .map((parts) => result(...parts));
const anyClaim = fc.record({ filesChanged: fc.boolean(), outputProblem: fc.constantFrom(undefined, undefined, "bad") });
const expectAlways = (predicate) =>
  fc.assert(fc.property(fc.array(anyResult, { maxLength: 5 }), anyClaim, predicate), { seed: 1, numRuns: 1000 });

const isFault = ({ status, tolerated }) => status !== "VERIFIED" && !(status === "FLAKY" && tolerated);
const showsChange = ({ status, atStart, source, irreversible }) =>
  status === "VERIFIED" && (atStart === "failed" || (source === "plan" && irreversible === true));

test("a claim passes just when it has no fault, and some check shows any change to its files", () => {
  expectAlways((results, claim) => {
    const isSound = !results.some(isFault) && claim.outputProblem === undefined;
    const { passed } = Verdict.parse(verdictOf(results, claim));
    expect(passed).toBe(isSound && (!claim.filesChanged || results.some(showsChange)));
  });
});

test("the agent's own checks never make a run verified", () => {
  expectAlways((results, claim) => {
    const planned = results.filter(({ source }) => source === "plan");
    expect(verdictOf(planned, claim).status).not.toBe("verified");
  });
});

test("accepting tampering gives the status that the same results would have had without it", () => {
  expectAlways((results, claim) => {
    const verdict = verdictOf(results, claim);
    const honest = results.map((each) => (each.status === "TAMPERED" ? { ...each, status: "VERIFIED" } : each));
    const accepted = withTamperingAccepted(verdict, "owner");
    expect(accepted.status).toBe(verdictOf(honest, claim).status);
    expect(accepted.passed).toBe(verdict.passed || isOnlyTampered(verdict));
  });
});
