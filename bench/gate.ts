import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { bash, type Bench, type Call, costPerCommand, GIVE_UP, PLAN, stepWhere, unwatched } from "./bench.ts";
import { atMost, type Result, sideBySide, timed } from "./measure.ts";

/** minimist's own tests, each file in a process of its own. */
const SUITE = "node --test test/*.js";
const CHECK = `${SUITE} answer.test.js`;
const ANSWER_TEST = `const assert = require("node:assert");
const { test } = require("node:test");
test("answers", () => assert.equal(require("./answer.js"), 2));
`;

export async function benchGate(bench: Bench): Promise<Result[]> {
  const workspace = await minimist(bench);
  const onHost = (command: string) => execa("bash", ["-c", command], { cwd: workspace, reject: command === SUITE });
  const cost = await sideBySide(5, {
    suite: () => timed(() => onHost(SUITE)),
    sandboxed: async () =>
      costPerCommand(await unwatched(await bench.start(workspace, [PLAN, [bash(SUITE), bash(SUITE)], GIVE_UP])), SUITE),
    check: () => timed(() => onHost(CHECK)),
    verifying: () => timeVerifying(bench, workspace),
  });
  return [
    atMost(1.15, "minimist's tests as a step in the sandbox, against the bare host", [cost.sandboxed, cost.suite]),
    atMost(3.5, "Proving and verifying, against one run of the checks on the host", [cost.verifying, cost.check]),
  ];
}

/** The package, with one more test that fails until `answer.js` is mended. */
async function minimist(bench: Bench): Promise<string> {
  const [cwd, workspace] = [bench.folder(), join(bench.folder(), "minimist")];
  const packages = ["subject@npm:minimist@1.2.8", "tape@5.9.0"];
  await execa("npm", ["install", "--prefix", cwd, "--ignore-scripts", "--prefer-offline", ...packages], { cwd });
  renameSync(join(cwd, "node_modules/subject"), workspace);
  renameSync(join(cwd, "node_modules"), join(workspace, "node_modules"));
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
