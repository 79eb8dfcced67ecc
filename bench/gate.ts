import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { bash, type Bench, type Call, stepWhere, unwatched } from "./bench.ts";
import { atMost, type Result, sideBySide, timed } from "./measure.ts";
import { install, MINIMIST } from "./suites.ts";

const CHECK = `${MINIMIST.run} answer.test.js`;
const ANSWER_TEST = `const assert = require("node:assert");
const { test } = require("node:test");
test("answers", () => assert.equal(require("./answer.js"), 2));
`;

export async function benchGate(bench: Bench): Promise<Result[]> {
  const workspace = await minimist(bench);
  const cost = await sideBySide(5, {
    check: () => timed(() => execa("bash", ["-c", CHECK], { cwd: workspace, reject: false })),
    verifying: () => timeVerifying(bench, workspace),
  });
  return [
    atMost(3.5, "Proving and verifying, against one run of the checks on the host", [cost.verifying, cost.check]),
  ];
}

/** The package, with one more test that fails until `answer.js` is mended. */
async function minimist(bench: Bench): Promise<string> {
  const workspace = await install(bench, MINIMIST);
  writeFileSync(join(workspace, "answer.js"), "module.exports = 1;\n");
  writeFileSync(join(workspace, "answer.test.js"), ANSWER_TEST);
  return workspace;
}

/** From the last edit to the verdict. The edit touches a test too, so that all three runs are needed. */
async function timeVerifying(bench: Bench, workspace: string): Promise<number> {
  const steps = [{ id: "mend", goal: "The tests pass.", check: { type: "command", run: CHECK } }];
  const calls: Call[] = [
    { tool: "commit_plan", args: { steps } },
    bash("echo 'module.exports = 2;' > answer.js; echo '// More.' >> answer.test.js"),
    { tool: "prove" },
    { tool: "finish", args: { summary: "Mended." } },
  ];
  const run = await unwatched(await bench.start(workspace, [calls], { checks: [CHECK] }));
  const { status, verdict } = await run.info();
  if (status !== "verified" || !verdict?.checks[0]?.notes?.some((note) => note.startsWith("Negative control"))) {
    throw new Error(`Run ${run.id} should have been verified with a negative control, and is ${status}.`);
  }
  const edit = await stepWhere(run, 0, (step) => step.kind === "tool" && step.outcome.exitCode === 0);
  const end = await stepWhere(run, edit.seq, ({ kind }) => kind === "verify");
  return Date.parse(end.committedAt) - Date.parse(edit.committedAt);
}
