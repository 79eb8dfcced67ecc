import { readFileSync } from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { bash, cli, cliJson, finish, giveUp, plan, prove, stepsOf, useDrover, wrapUp } from "./support/drover.ts";
import { startModelServer } from "./support/model-server/index.ts";
import { scratch } from "./support/shared-stack.ts";

// The optimiser alone takes fifteen runs through the gate.
jest.setTimeout(240_000);

const { drover, play, start } = useDrover();

test.concurrent("bisect names the step that broke a check, also one that failed at the start", async () => {
  const edits = ["touch ok", "touch a", "ls", "rm ok", "touch b"].map((command) => bash(command));
  const { run } = await play({ files: { seed: "" }, turns: [[plan(), ...edits, giveUp]] });
  const [found, never] = await Promise.all([
    cli(["bisect", run.id, "--check", "test -f ok"]),
    cli(["bisect", run.id, "--check", "test -f seed"]),
  ]);
  expect([found.exitCode, found.stdout]).toEqual([0, expect.stringMatching(/Step 7 broke it: bash: rm ok\n {2}ok\n/)]);
  expect([never.exitCode, never.stdout]).toEqual([1, expect.stringMatching(/nothing broke it/)]);
});

/** Each conversation that begins gets the next command. */
function agentsThatRun(...commands: string[]) {
  return startModelServer(() => ({ calls: [plan(), bash(commands.shift()!), prove, finish()] }));
}

test.concurrent("best-of picks the highest score that passes, and exports the rollouts", async () => {
  const server = await agentsThatRun("echo 1 | tee done >score", "echo 7 | tee done >score", "echo 9 >score");
  try {
    const { run } = await play({ turns: [giveUp], limits: { attempts: 1 } });
    const file = join(scratch(), "rollouts.jsonl");
    const args = ["best-of", run.id, "-n", "3", "--model", "chat:m", "--score", "cat score", "--export", file];
    const { output } = await cliJson(args, { env: server.env });
    const [trunk, ...branches] = readFileSync(file, "utf8")
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line));
    branches.sort((a, b) => a.reward - b.reward);
    expect(branches).toMatchObject([
      { reward: 1, passed: true, chosen: false, parent: trunk.id },
      { reward: 7, passed: true, chosen: true, id: output.winner },
      { reward: 9, passed: false, chosen: false },
    ]);
    expect([trunk.messages[0].role, branches[0].messages[0].role]).toEqual(["system", "assistant"]);
  } finally {
    await server.stop();
  }
});

test.concurrent("with no score, the first branch to pass wins and the rest are cancelled", async () => {
  const server = await agentsThatRun("sleep 600", "touch done");
  try {
    const { run } = await play({ turns: [giveUp] });
    const { output } = await cliJson(["best-of", run.id, "-n", "2", "--model", "chat:m"], { env: server.env });
    expect(output.rollouts).toMatchObject([
      { id: output.winner, reward: 1 },
      { status: "cancelled", reward: null },
    ]);
  } finally {
    await server.stop();
  }
});

test.concurrent("the optimiser keeps only an edit that mends a failure and breaks no pass", async () => {
  const server = await startModelServer(({ messages }) => {
    const text = messages.map((message) => message.text).join();
    if (text.includes("These runs of a program failed")) return { text: '{"subtask":"solve","append":"CAREFUL"}' };
    const isHard = text.includes("case-hard");
    const solves = text.includes("CAREFUL") || (text.includes("BOLD") ? isHard : !isHard);
    return solves ? { text: "Solved." } : { calls: [giveUp] };
  });
  try {
    const folder = scratch({
      "edits.yaml": "[{ subtask: solve, append: USELESS }, { subtask: solve, append: BOLD }]",
      "task.ts": `import { defineTask } from "drover/workflow";
        export default defineTask({ model: "chat:m", async run(task, input) {
          await task.model("prefix");
          if (!(await task.subtask({ name: "solve", prompt: "case-" + input })).passed) await task.giveUp("No.");
        } });`,
    });
    const options = { env: server.env, cwd: folder };
    const runs = await Promise.all(
      ['"easy"', '"hard"'].map((input) => cliJson(["run", "--task", "task.ts", "--input", input], options)),
    );
    const { output } = await cliJson(
      ["optimise", runs[0].id, runs[1].id, "--edits", "edits.yaml", "--propose", "1"],
      options,
    );
    expect(output).toMatchObject({
      kept: [{ append: "CAREFUL" }],
      passedBefore: 1,
      passedAfter: 2,
      trials: [
        { kept: false, mended: [], forks: { length: 1 } },
        { kept: false, mended: [runs[1].id], broken: [runs[0].id] },
        { kept: true, mended: [runs[1].id], broken: [] },
      ],
    });
    expect(server.requests.filter(({ messages }) => messages.at(-1)!.text === "prefix")).toHaveLength(2);
  } finally {
    await server.stop();
  }
});

/** An agent that fails in one way three times, and then waits for the test. */
function stuck() {
  return start({
    approve: ["write_file"],
    turns: [[plan(), bash("touch junk"), ...Array(3).fill(bash("false"))], wrapUp, wrapUp],
  });
}

test.concurrent.each([
  ["the rules", undefined, ["steer"]],
  ["a model", { action: "revert", step: 3, message: "Stop that." }, ["pause", "revert", "steer", "resume"]],
])("by %s, the supervisor steps in on a repeated failure", async (_, decision, kinds) => {
  const { run } = await stuck();
  const model =
    decision &&
    `script:${join(scratch({ "s.json": JSON.stringify({ turns: [{ text: JSON.stringify(decision) }] }) }), "s.json")}`;
  const supervisor = await (await drover()).startMetaAgent("supervise", { runs: [run.id], input: { model } });
  for await (const { kind } of run.steps({ until: "ended" })) if (kind === kinds.at(-1)) break;
  await run.cancel();
  expect((await supervisor.result()).output).toMatchObject({
    passed: false,
    actions: [{ reason: expect.stringMatching(/failed 3 times/) }],
  });
  expect(
    (await stepsOf(run)).flatMap(({ kind, intent }) => ("by" in intent && intent.by === supervisor.id ? kind : [])),
  ).toEqual(kinds);
});
