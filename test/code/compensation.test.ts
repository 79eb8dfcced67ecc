import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { loadTask } from "../../client/index.ts";
import { inspectorLink } from "../../store/settings/addresses.ts";
import { Draft } from "../../store/trace/draft.ts";
import { findRun } from "../../store/trace/runs.ts";
import { headPosition, positionAt } from "../../store/trace/steps.ts";
import { useBrowser } from "../support/browser.ts";
import {
  CLI,
  cli,
  counter,
  eventually,
  giveUp,
  held,
  plan,
  script,
  seqOf,
  stepsOf,
  useDrover,
} from "../support/drover.ts";
import { openSharedStore, scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover } = useDrover();
const newPage = useBrowser();
const temporal = useTemporal();

/**
 * Tools whose outside world is a folder. A seat's compensation fails while `down-SEAT` is there, waits while
 * `wait-SEAT` is, and hangs at `hang-SEAT`.
 */
const TOOLS = `
  import { appendFileSync, existsSync } from "node:fs";
  import { defineTask, defineTool, z } from "drover/workflow";
  const note = (line: string) => appendFileSync(WORLD + "/log", line + "\\n");
  const book = defineTool({
    name: "book", description: "Book a seat.", input: z.object({ seat: z.string() }), tier: "compensable",
    run({ seat }) {
      note("book " + seat);
      if (seat === "taken") throw new Error("That seat is taken.");
      if (seat === "slow") throw new DOMException("No answer.", "TimeoutError");
      return seat === "stuck" ? new Promise(() => {}) : seat;
    },
    async compensate(_, seat, { idempotencyKey }) {
      appendFileSync(WORLD + "/keys", seat + " " + idempotencyKey + "\\n");
      if (existsSync(WORLD + "/down-" + seat)) throw new Error("The office is shut.");
      if (existsSync(WORLD + "/hang-" + seat)) await new Promise(() => {});
      while (existsSync(WORLD + "/wait-" + seat)) await new Promise((resolve) => setTimeout(resolve, 20));
      note("cancel " + seat);
    },
  });
  const mail = defineTool({
    name: "mail", description: "Send mail.", input: z.object({ to: z.string() }), tier: "irreversible",
    run: ({ to }) => note("mail " + to),
  });
  const tools = [book, mail];`;

async function start(source: string, { faults = [], input }: { faults?: string[]; input?: unknown } = {}) {
  const world = scratch(Object.fromEntries(["log", "keys", ...faults].map((name) => [name, ""])));
  const file = join(scratch({ "tasks.ts": `const WORLD = ${JSON.stringify(world)};${TOOLS}${source}` }), "tasks.ts");
  const run = await (await drover()).start(await loadTask(file), { workspace: scratch(), input });
  const linesOf = (name: string) => readFileSync(join(world, name), "utf8").split("\n").slice(0, -1);
  return { run, log: () => linesOf("log"), keys: () => linesOf("keys"), mend: (fault) => rmSync(join(world, fault)) };
}

const code = (body: string, fields = "") =>
  `export default defineTask({ tools, ${fields} async run(task) { ${body} } });`;
const statuses = ({ effects }) => effects.map(({ seq, status }) => [seq, status]);
const subtaskNamed = async (run, name: string) =>
  (await drover()).get((await run.family()).find((each) => each.name === name).id);

test.concurrent("a compensation that fails is retried, reported as not undone, and taken up again", async () => {
  const body = `for (const seat of "abc") await task.call(book, { seat }); await task.sleep("1h");`;
  const { run, log, keys, mend } = await start(code(body), { faults: ["down-b"] });
  await eventually(async () => (await run.info()).head === 4);

  const failed = await cli(["revert", `${run.id}@1`, "--json"]);
  const { status, summary, revert } = JSON.parse(failed.stdout);
  expect([failed.exitCode, status, revert.isComplete]).toEqual([1, "paused", false]);
  expect(statuses(revert)).toEqual([
    [4, "undone"],
    [3, "not_undone"],
    [2, "undone"],
  ]);
  expect(revert.notes[0]).toBe("Was not undone: step 3, book. Its compensation failed 4 times: The office is shut.");
  expect(summary).toMatch(/^It was reverted to step 1, but 1 call may still stand.*@1` tries again/);
  expect(log().slice(3)).toEqual(["cancel c", "cancel a"]);

  mend("down-b");
  const mended = await cli(["revert", `${run.id}@1`]);
  expect([mended.exitCode, mended.stdout]).toEqual([0, expect.stringContaining("Undone by its compensation: step 3")]);
  expect(log().slice(3)).toEqual(["cancel c", "cancel a", "cancel b"]);
  const tries = keys().filter((line) => line.startsWith("b "));
  expect([tries.length, new Set(tries).size]).toEqual([5, 1]);
  expect(await run.info()).toMatchObject({ status: "paused", summary: "It was reverted to step 1." });
  await run.cancel();
  expect(await run.replay()).toMatchObject({ problems: [] });
});

test.concurrent(
  "a call that threw or may have landed is not undone, and the model and a meta-agent are told",
  async () => {
    const calls = ["a", "taken", "slow"].map((seat) => ({ tool: "book", args: { seat } }));
    const model = script([plan(), calls, giveUp]);
    const { run, log } = await start(`export default defineTask({ prompt: "Book.", model: "${model}", tools });`);
    await run.result();
    const input = { id: run.id, to: await seqOf(run, "commit_plan") };
    const meta = await start(
      `export default defineTask({ input: z.any(), output: z.any(), run: (task, { id, to }) => task.runs.revert(id, to) });`,
      { input },
    );
    expect((await meta.run.result()).output).toMatchObject({
      isComplete: false,
      effects: [
        { status: "not_undone", reason: expect.stringMatching(/has an unknown outcome/) },
        { status: "not_undone", reason: expect.stringMatching(/had failed/) },
        { status: "undone" },
      ],
    });
    expect(log().slice(3)).toEqual(["cancel a"]);

    await run.resume();
    await run.result();
    const told = (await (await drover()).transcript(run.id)).filter(({ text }) =>
      text?.includes("outside world was not"),
    );
    expect(told.map(({ text }) => text.match(/^- [^:]*: step \d+/gm))).toEqual([
      ["- Was not undone: step 7", "- Was not undone: step 6", "- Undone by its compensation: step 5"],
    ]);
  },
);

test.concurrent("a revert can be cancelled while a compensation hangs, and what is left is on record", async () => {
  const body = `for (const seat of "abc") await task.call(book, { seat });`;
  const { run, log, keys, mend } = await start(code(body), { faults: ["hang-b"] });
  await run.result();
  const reverting = run.revert(1);
  await eventually(() => keys().length === 2);
  await run.cancel();
  const { outcome, seq } = await reverting;
  expect([outcome.isComplete, statuses(outcome)]).toEqual([
    false,
    [
      [4, "undone"],
      [3, "unknown"],
      [2, "not_undone"],
    ],
  ]);
  expect((await run.info()).status).toBe("cancelled");
  expect((await stepsOf(run)).at(-1)).toMatchObject({
    kind: "cancel",
    outcome: {
      notes: [expect.stringMatching(/^Was not undone: step 2/), expect.stringMatching(/^May or may not.*step 3/)],
    },
  });

  mend("hang-b");
  // The revert's own step stands for the step that it went to.
  expect((await run.revert(seq)).outcome.isComplete).toBe(true);
  expect(log().slice(3)).toEqual(["cancel c", "cancel b", "cancel a"]);
  await run.cancel();
});

test.concurrent("an MCP supervisor and the inspector say that a call is not undone", async () => {
  const { run } = await start(code(`await task.call(book, { seat: "taken" });`));
  await run.result();
  const supervisor = new Client({ name: "test", version: "1" });
  const args = [CLI, "mcp", "--supervise"];
  await supervisor.connect(
    new StdioClientTransport({ command: process.execPath, args, env: sharedEnv, stderr: "ignore" }),
  );
  const { content } = await supervisor
    .callTool({ name: "revert", arguments: { run: run.id, to: 1 } })
    .finally(() => supervisor.close());
  expect(JSON.parse(content[0].text)).toMatchObject({
    isComplete: false,
    notes: expect.stringMatching(/^Was not undone: step 2/),
  });

  const [page, link] = [await newPage(), new URL(inspectorLink(sharedEnv.DROVER_HOME))];
  await page.goto(`${link.origin}/runs/${run.id}${link.search}`);
  await page.locator(".run-header").getByText("1 call may still stand").waitFor();
  await page.keyboard.press("g");
  await page.locator("article h2").getByText("Step 0").waitFor();
  await page.keyboard.press("r");
  await page.getByRole("button", { name: "Revert", exact: true }).click();
  expect(await page.locator("dialog [role=alert]").innerText()).toMatch(/not all is undone.*\nWas not undone: step 2/);
  await page.close();
  await run.cancel();
});

test.concurrent("a revert that 0.1.0 left in mid-compensation goes on, and says how it ended", async () => {
  const body = `for (const seat of ["taken", "a"]) await task.call(book, { seat }).catch(() => {});`;
  const { run, log } = await start(code(body));
  await run.result();
  const store = temporal.store();
  const stored = await findRun(store, run.id);
  const draft = new Draft(store, await headPosition(store, stored));
  draft.emit({ type: "reverted", step: (await positionAt(store, stored, 1)).state, seq: 1, undo: [3, 2] });
  await draft.commit(stored, { kind: "revert", intent: { to: 1 }, outcome: { notes: ["Undone: all"] } });
  await run.steer("Wake up.");
  expect(await run.result()).toMatchObject({
    status: "paused",
    summary: expect.stringMatching(
      /1 call may still stand.*\nWas not undone: step 2, book\. The call itself had failed/,
    ),
  });
  expect(log().slice(2)).toEqual(["cancel a"]);
  await run.cancel();
});

test.concurrent("a revert undoes the calls of sub-tasks at any depth, ended or live, each once", async () => {
  const scope = `undo-${process.pid}-${Date.now()}`;
  const state = await (await drover()).state(scope);
  await state.define({ fields: { count: { write: ["agent"] }, note: { write: ["agent"] } } });
  const { run, log } = await start(`
    export const older = defineTask({ name: "older", async run(task) { await task.state.wait("count"); await task.state.set("note", "x"); } });
    export const ended = defineTask({ name: "ended", tools, async run(task) {
      await task.call(book, { seat: "e1" });
      await task.call(book, { seat: "e2" });
    } });
    export const deep = defineTask({ name: "deep", tools, async run(task) {
      await task.state.increment("count", 1);
      await task.state.lease("count", "1h");
      await task.state.wait("note");
      await task.call(book, { seat: "deep" });
      await task.sleep("1h");
    } });
    export const live = defineTask({ name: "live", async run(task) { await task.subtask(deep); } });
    ${code(
      `await task.spawn(older); await task.call(book, { seat: "own" }); await task.subtask(ended); await task.subtask(live);`,
      `state: { scope: "${scope}" },`,
    )}`);
  await eventually(() => log().length === 4);
  const [older, ended, live, deep] = await Promise.all(
    ["older", "ended", "live", "deep"].map((name) => subtaskNamed(run, name)),
  );
  await eventually(async () => (await deep.info()).head === 5);
  await run.pause();
  await ended.revert(2);

  const { outcome } = await run.revert(2);
  expect(log().slice(4)).toEqual(["cancel e2", "cancel deep", "cancel e1", "cancel own"]);
  expect(outcome.isComplete).toBe(true);
  expect(outcome.notes).toEqual(
    expect.arrayContaining([
      `Undone by its compensation: step 5 of run ${deep.id}, book`,
      `Undone by its compensation: step 2 of run ${ended.id}, book`,
      "Undone by its compensation: step 3, book",
      "Shared state: count is back to what it was at version 0.",
      `Shared state: what sub-task ${older.id} wrote to note stays, since it began before that step.`,
    ]),
  );
  expect(await state.increment("count", 1)).toMatchObject({ value: 1 });
  await run.cancel();
  for (const each of [ended, live, deep]) expect((await each.info()).status).toBe("cancelled");

  expect((await deep.revert(1)).outcome).toMatchObject({ isComplete: true, effects: [] });
  expect(log().filter((line) => line === "cancel deep")).toHaveLength(1);
  await deep.cancel();
});

test.concurrent("a call that a sub-task undoes while its parent is being reverted is reported as undone", async () => {
  const { run, log, keys, mend } = await start(
    `export const child = defineTask({ name: "child", tools, async run(task) {
      await task.call(book, { seat: "a" });
      await task.sleep("1h");
    } });
    ${code(`await task.subtask(child);`)}`,
    { faults: ["wait-a"] },
  );
  await eventually(() => log().length === 1);
  const child = await subtaskNamed(run, "child");
  await eventually(async () => (await child.info()).head === 2);
  await Promise.all([run.pause(), child.pause()]);
  const ofChild = child.revert(1);
  await eventually(() => keys().length === 1);

  const { database } = await openSharedStore();
  // This lock keeps the parent from cutting the compensation short.
  const [ofParent] = await database.transaction(async (queries) => {
    await queries.run("select from drover.intents where run_id = $1 for update", [child.id]);
    const reverting = run.revert(1);
    await eventually(async () => (await stepsOf(run)).some(({ kind }) => kind === "revert"));
    mend("wait-a");
    await ofChild;
    return [reverting];
  });
  await database.close();
  expect((await ofParent).outcome).toMatchObject({
    isComplete: true,
    effects: [
      { run: run.id, status: "undone" },
      { run: child.id, seq: 2, status: "undone" },
    ],
  });
  expect(log()).toEqual(["book a", "cancel a"]);
  await run.cancel();
});

test.concurrent("a sub-task's call that is under way when it is stopped is reported as not undone", async () => {
  const { run, log } = await start(`
    export const child = defineTask({ tools, async run(task) { await task.call(book, { seat: "stuck" }); } });
    ${code(`await task.subtask(child);`)}`);
  await eventually(() => log().length === 1);
  const { outcome } = await run.revert(1);
  expect(outcome).toMatchObject({
    isComplete: false,
    effects: [
      { run: run.id, status: "undone" },
      { seq: 2, summary: "book (outcome unknown)", status: "not_undone" },
    ],
  });
  await run.resume();
  await eventually(async () => (await run.family()).some(({ pending }) => pending?.reason === "repeat"));
  expect(log()).toEqual(["book stuck"]);
  await run.cancel();
});

test.concurrent("forked or reverted code is held before it repeats an irreversible call", async () => {
  const server = await counter();
  const { run, log } = await start(
    code(
      `await task.call(mail, { to: "a" }).catch(() => {});
      await task.bash("${server.post("x")}-" + Date.now()).catch(() => {});`,
      `grants: ${JSON.stringify(server.grants)},`,
    ),
  );
  await run.result();
  const [branch] = await run.fork({ at: 1 });
  await run.revert(1);
  await run.resume();
  for (const [each, answer] of [
    [branch, "deny"],
    [run, "approve"],
  ]) {
    const first = await held(each);
    await each[answer]();
    const second = await held(each, first);
    expect([first, second]).toMatchObject(["mail", "bash"].map((tool) => ({ reason: "repeat", intent: { tool } })));
    const count = each === branch ? 1 : 2;
    expect([log().length, server.posts.length]).toEqual([count, 1]);
    await each[answer]();
    await each.result();
    expect([log().length, server.posts.length]).toEqual([count, count]);
  }
  server.stop();
});

test.concurrent("a sub-task that is started again is held before it repeats an irreversible call", async () => {
  const { run, log } = await start(`
    export const send = defineTask({ tools, input: z.string(), async run(task, to) {
      await task.call(mail, { to });
    } });
    ${code(`await task.subtask(send, { input: "a" }); await task.sleep("1h");`)}`);
  await eventually(async () => (await run.info()).head === 3);
  const [branch] = await run.fork({ at: 1 });
  const { outcome } = await run.revert(1);
  expect(outcome.notes).toEqual([expect.stringMatching(/not undone: step 2 of run .*, mail$/)]);
  const waiting = await eventually(async () => {
    const found = (await run.family()).filter(({ pending }) => pending?.reason === "repeat");
    const subtasks = found.filter(({ relation }) => relation === "sub-task");
    return subtasks.length === 2 && subtasks;
  });
  expect(waiting.map(({ parent }) => parent.run).sort()).toEqual([run.id, branch.id].sort());
  expect(log()).toEqual(["mail a"]);
  await Promise.all([run.cancel(), branch.cancel()]);
});
