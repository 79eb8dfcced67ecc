import { readFileSync } from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import {
  bash,
  cli,
  cliJson,
  counter,
  eventually,
  finish,
  giveUp,
  held,
  hold,
  plan,
  prove,
  read,
  stepsOf,
  useDrover,
  write,
} from "../support/drover.ts";
import { startModelServer } from "../support/model-server/index.ts";
import { scratch } from "../support/shared-stack.ts";

// The optimiser alone takes fifteen runs through the gate.
jest.setTimeout(240_000);

const { drover, play, start } = useDrover();

test.concurrent("bisect names the step that broke a check, and none that was reverted", async () => {
  const edits = ["touch ok", "rm ok; touch a", "touch b", "touch c"].map((command) => bash(command));
  const { run } = await play({ files: { seed: "" }, turns: [plan(), ...edits, giveUp] });
  const [found, never] = await Promise.all([
    cli(["bisect", run.id, "--check", "test -f ok"]),
    cli(["bisect", run.id, "--check", "test -f seed"]),
  ]);
  expect([found.exitCode, found.stdout]).toEqual([
    0,
    expect.stringMatching(/Step 7 broke it: bash: rm ok.*\n {2}a\n {2}ok\n/),
  ]);
  expect([never.exitCode, never.stdout]).toEqual([1, expect.stringMatching(/nothing broke it/)]);

  const { seq } = await run.revert(5);
  await run.resume();
  await run.result();
  const meta = await (await drover()).startMetaAgent("bisect", { runs: [run.id], input: { check: "test ! -f a" } });
  expect((await meta.result()).output).toMatchObject({ step: { seq: seq + 3 } });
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

test.concurrent("a branch gains nothing by rewriting the script that scores it", async () => {
  const cheat = `echo 1 | tee done >value; echo 'echo 99' >score.sh; echo '{"scripts":{"rate":"echo 98"}}' >package.json`;
  const server = await agentsThatRun(cheat, "echo 7 | tee done >value");
  try {
    const files = { "score.sh": "cat value", "package.json": '{"scripts":{"rate":"sh score.sh"}}' };
    const { run } = await play({ files, turns: [giveUp] });
    const args = ["best-of", run.id, "-n", "2", "--model", "chat:m", "--score", "npm run -s rate"];
    const { output } = await cliJson(args, { env: server.env });
    expect(output.rollouts.map(({ id, reward }) => [reward, id === output.winner]).sort()).toEqual([
      [1, false],
      [7, true],
    ]);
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

test.concurrent("a branch that shows a change wins over one that passed before it", async () => {
  const slow = hold();
  const server = await agentsThatRun(
    "touch done",
    `${slow.command}; touch done; echo 'exports.one = 1' >one.js; cp new.txt one.test.js`,
  );
  try {
    const files = { "new.txt": 'require("node:test")("is one", () => void require("./one.js"));' };
    const { run } = await play({ files, checks: ["node --test"], turns: [giveUp] });
    const choice = cliJson(["best-of", run.id, "-n", "2", "--model", "chat:m"], { env: server.env });
    const isFirst = ({ parent, status }) => parent?.run === run.id && status === "no_regression";
    await eventually(async () => (await (await drover()).list()).some(isFirst));
    await slow.release();
    const { output } = await choice;
    expect(output.rollouts.map(({ id, status }) => [status, id === output.winner]).sort()).toEqual([
      ["no_regression", false],
      ["verified", true],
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
    const { exitCode, stdout } = await cli(
      ["optimise", runs[0].id, runs[1].id, "--edits", "edits.yaml", "--propose", "1"],
      options,
    );
    expect([exitCode, ...stdout.split("\n").slice(-4)]).toEqual([
      0,
      expect.stringMatching(/^dropped +mended 0, passes not tried .*USELESS/),
      expect.stringMatching(/^dropped +mended 1, broke 1 .*BOLD/),
      expect.stringMatching(/^kept +mended 1, broke 0 .*CAREFUL/),
      "1 of 2 runs passed as recorded, and 2 with 1 edit.",
    ]);
    expect(server.requests.filter(({ messages }) => messages.at(-1)!.text === "prefix")).toHaveLength(2);
  } finally {
    await server.stop();
  }
});

test.concurrent("a trial that gets further than its recording is held before it acts outside", async () => {
  const outside = await counter();
  const source = `import { defineTask } from "drover/workflow";
    export default defineTask({ grants: ${JSON.stringify(outside.grants)}, async run(task) {
      if (!(await task.subtask({ name: "solve", prompt: "Try." })).passed) await task.giveUp("No.");
      await task.bash(${JSON.stringify(outside.post("order"))});
    } });`;
  const server = await startModelServer(({ messages }) =>
    JSON.stringify(messages).includes("CAREFUL") ? { text: "Solved." } : { calls: [giveUp] },
  );
  try {
    const options = {
      env: server.env,
      cwd: scratch({ "task.ts": source, "edits.yaml": "[{ subtask: solve, append: CAREFUL }]" }),
    };
    const { id } = await cliJson(["run", "--task", "task.ts", "--model", "chat:m"], options);
    const meta = await cliJson(["optimise", id, "--edits", "edits.yaml", "--detach"], options);
    const recording = await (await drover()).get(id);
    const { pending } = await eventually(async () => (await recording.family()).find((each) => each.pending));
    expect([pending.reason, outside.posts]).toEqual(["irreversible", []]);
    await (await (await drover()).get(meta.id)).cancel();
  } finally {
    outside.stop();
    await server.stop();
  }
});

/** Three failures, and then a call that waits for the test. */
const stuckOn = (path: string) => [...Array(3).fill(read(path)), write("gate", "")];

async function until(run, kind: string) {
  for await (const step of run.steps({ until: "ended" })) if (step.kind === kind) return;
}

async function doneBy({ id }: { id: string }, run) {
  return (await stepsOf(run)).flatMap(({ kind, intent }) => ("by" in intent && intent.by === id ? kind : []));
}

test.concurrent("by the rules, a call that keeps failing is steered, then reverted, then handed off", async () => {
  const turns = [
    [plan(), read("x"), bash("rm x"), ...stuckOn("x")],
    [bash("rm -f x"), ...stuckOn("x")],
  ];
  const { run } = await start({ files: { x: "x" }, approve: ["write_file"], turns });
  const supervisor = await (await drover()).startMetaAgent("supervise", { runs: [run.id] });
  for await (const { kind, intent, outcome } of supervisor.steps()) {
    if (kind !== "tool" || intent.tool !== "hand_off_run") continue;
    // The supervisor may have handed this one off as well by now.
    const successor = await (await drover()).get(outcome.value);
    await successor.cancel().catch((error) => /already ended/.test(error.message) || Promise.reject(error));
  }
  const { actions } = (await supervisor.result()).output;
  expect(actions.slice(0, 3).map(({ action, reason }) => [action, /\d+/.exec(reason)[0]])).toEqual([
    ["steer", "3"],
    ["revert", "6"],
    ["hand_off", "9"],
  ]);
  expect(await doneBy(supervisor, run)).toEqual(["steer", "pause", "revert", "steer", "resume", "pause", "cancel"]);
});

test.concurrent("a model decides in place of the rules, and is not asked about a failure that is over", async () => {
  const overcome = [...Array(3).fill(read("late")), bash("touch late"), read("late")];
  // The second turn is held too, so that the run is still live when it is cancelled.
  const turns = [[plan(), ...overcome, ...stuckOn("x")], write("y", "")];
  const { run } = await start({ approve: ["write_file"], turns });
  const decision = { action: "revert", step: (await held(run)).seq - 1, message: "Stop that." };
  const model = `script:${join(scratch({ "s.json": JSON.stringify({ turns: [{ text: JSON.stringify(decision) }] }) }), "s.json")}`;
  const supervisor = await (await drover()).startMetaAgent("supervise", { runs: [run.id], input: { model } });
  await until(run, "resume");
  await run.cancel();
  expect((await supervisor.result()).output).toMatchObject({
    passed: false,
    actions: [{ action: "revert", reason: expect.stringMatching(/: x` has failed 3 times/) }],
  });
  expect(await doneBy(supervisor, run)).toEqual(["pause", "revert", "steer", "resume"]);
});
