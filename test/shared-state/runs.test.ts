import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { text as textOf } from "node:stream/consumers";
import { z } from "zod";
import { loadTask, verifyReceipt } from "../../client/index.ts";
import { archivedHistories } from "../../store/trace/histories.ts";
import {
  answersOf,
  bash,
  byTurn,
  cli,
  eventually,
  finish,
  giveUp,
  hold,
  KEYS,
  plan,
  prove,
  script,
  seqOf,
  stepsOf,
  useDrover,
  useModelServers,
} from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";
import { logOf } from "./support.ts";

const { drover, start, play } = useDrover(KEYS);
const serve = useModelServers();
const temporal = useTemporal();

const FIELDS = {
  finding: { schema: z.string(), write: ["worker"] },
  count: { schema: z.int(), write: ["worker", "helper"] },
  approval: { schema: z.boolean(), write: ["reviewer"], required: true },
  card: { schema: z.string(), read: ["worker"], write: ["worker"], sensitive: true },
};

async function newScope() {
  const scope = randomUUID();
  const state = await (await drover()).state(scope);
  await state.define({ fields: FIELDS });
  return { scope, state, task: { role: "worker", state: { scope } } };
}

const get = (key) => ({ tool: "state_get", args: { key } });
const set = (key, value) => ({ tool: "state_set", args: { key, value } });
const add = (key) => ({ tool: "state_update", args: { changes: [{ key, op: "increment", value: 1 }] } });
const wait = (key, more = {}) => ({ tool: "state_wait", args: { key, ...more } });
const planFor = (key) => plan({ type: "state", key, changed: true });
const reached = (run, kind) => eventually(async () => (await stepsOf(run)).at(-1).kind === kind);

async function startCode(source) {
  const file = join(scratch({ "t.ts": `import { defineTask } from "drover/workflow";\n${source}` }), "t.ts");
  return (await drover()).start(await loadTask(`${file}#default`), { workspace: scratch() });
}

test.concurrent("a write needs a plan and a role, and is checked against the version last read", async () => {
  const { state, task } = await newScope();
  await state.set("finding", "a teammate's");
  const { run, info } = await play({
    ...task,
    turns: [
      [set("finding", "early"), planFor("finding"), set("approval", true), set("finding", "blind")],
      [set("finding", "mine"), prove, finish()],
    ],
  });
  expect((await answersOf(run)).slice(0, 5)).toEqual([
    expect.stringContaining("Call commit_plan"),
    expect.stringContaining("The plan is committed"),
    expect.stringContaining("The role worker may not write approval"),
    expect.stringContaining(`finding = "a teammate's" (version 1)`),
    "finding is now at version 2.",
  ]);
  expect(info.status).toBe("self_checked");
  const log = (await logOf(state, { after: 2 })).map((entry) => [entry.refusal ?? entry.version, entry.run, entry.seq]);
  const seq = await seqOf(run, "approval");
  expect(log).toEqual([
    ["forbidden", run.id, seq],
    ["conflict", run.id, seq + 1],
    [2, run.id, seq + 3],
  ]);
});

test.concurrent("a read does not clear a set that the model made in the same turn", async () => {
  const { state, task } = await newScope();
  await Promise.all([state.set("finding", "a teammate's"), state.set("count", 5)]);
  const blind = [get("finding"), set("finding", "blind"), set("finding", "again"), add("count"), set("count", 1)];
  const informed = [set("finding", "mine"), set("finding", "ours"), add("count"), set("count", 0)];
  const { results } = await play({ ...task, turns: [[planFor("finding"), ...blind], informed, giveUp] });
  const refused = results.flatMap(({ text }, index) => (text.startsWith("Conflict") ? index : []));
  expect(refused).toEqual([2, 3, 5]);
  expect([await state.get("finding"), await state.get("count")]).toMatchObject([{ value: "ours" }, { value: 0 }]);
});

test.concurrent(
  "a fork's increment replaces its parent's, and conflicts with a teammate's of the same size",
  async () => {
    const { state, task } = await newScope();
    const turns = [planFor("count"), [add("count"), prove, finish()]];
    const { run } = await play({ ...task, turns });
    const [fork] = await run.fork({ at: await seqOf(run, "commit_plan") });
    await fork.result();
    expect((await fork.apply()).conflicts).toEqual([]);
    await state.set("count", 0);
    await state.increment("count", 1);
    expect((await fork.apply()).state).toEqual({ written: [], conflicts: ["count"] });
  },
);

test.concurrent("required fields are the owner's checks, and a teammate's write is not the run's work", async () => {
  const { scope } = await newScope();
  const task = { role: "reviewer", state: { scope } };
  const { info, steps } = await play({
    ...task,
    turns: [finish(), [plan("true"), set("approval", true), prove, finish()]],
  });
  expect(steps.find(({ kind }) => kind === "verify").outcome.verdict.checks).toMatchObject([
    { id: "required-approval", source: "owner", actual: "it is unset" },
  ]);
  expect(info.status).toBe("verified");

  const other = await newScope();
  const { run } = await start({ ...task, state: { scope: other.scope }, turns: [[wait("approval"), finish()]] });
  await reached(run, "model");
  await other.state.set("approval", true);
  expect((await run.result()).status).toBe("unchanged");
});

test.concurrent(
  "a run without `state` has no such tools, and a wrong scope or field is refused at the start",
  async () => {
    expect((await play({ turns: [[get("finding"), giveUp]] })).results[0].text).toContain(
      'There is no tool "state_get"',
    );
    await expect(start({ state: { scope: "nowhere" }, turns: [giveUp] })).rejects.toThrow(
      'There is no scope "nowhere"',
    );
    const { scope } = await newScope();
    await expect(start({ state: { scope, fields: ["card"] }, turns: [giveUp] })).rejects.toThrow("may not read card");
    const checks = [{ type: "state", key: "findng" }];
    await expect(start({ state: { scope }, checks, turns: [giveUp] })).rejects.toThrow('Did you mean "finding"?');
  },
);

test.concurrent("a wait times out, and a history is archived only once its run has ended", async () => {
  const { task } = await newScope();
  const { run: waiting } = await start({ ...task, turns: [wait("approval")] });
  await reached(waiting, "model");
  const { run, results } = await play({ ...task, turns: [[wait("approval", { timeout: "200ms" }), giveUp]] });
  expect(results[0]).toMatchObject({ isError: true, text: "approval did not change as awaited within 200ms." });
  await eventually(async () => (await archivedHistories(temporal.store(), run.id)).length > 0);
  expect(await archivedHistories(temporal.store(), waiting.id)).toEqual([]);
  await waiting.cancel();
});

test.concurrent("a role that may not write a sensitive field cannot use it to hide a text from the trace", async () => {
  const { scope } = await newScope();
  const { info, steps } = await play({ state: { scope }, turns: [[set("card", "That is all"), giveUp]] });
  expect(steps.find(({ kind }) => kind === "tool").intent.args).toEqual({ key: "card", value: "[sensitive]" });
  expect(info.summary).toBe("That is all.");
});

test.concurrent("the task's fields are told again after a compaction", async () => {
  const { scope, state } = await newScope();
  await state.set("finding", "first");
  const server = await serve([{ calls: [get("count")] }, { text: "My notes." }, { calls: [giveUp] }]);
  const modelOptions = { ...server.task.modelOptions, contextTokens: 100 };
  await play({ ...server.task, modelOptions, state: { scope, fields: ["finding"] } });
  expect(server.requests[2].messages.slice(-2).map(({ text }) => text)).toEqual([
    expect.stringContaining("My notes."),
    expect.stringContaining('finding = "first" (version 1)'),
  ]);
});

test.concurrent("changes are appended to the prompt, and a wait lets a pause through", async () => {
  const { scope, state } = await newScope();
  await state.set("card", "4111-secret");
  await state.set("finding", "first");
  const server = await serve(byTurn([[get("card"), wait("approval", { equals: true })], finish()]));
  const { run } = await start({ ...server.task, role: "helper", state: { scope, fields: ["finding"] } });
  await reached(run, "tool");
  await run.pause();
  await state.set("finding", "second");
  await run.resume();
  await state.set("approval", false);
  await state.set("approval", true);
  expect((await run.result()).status).toBe("unchanged");
  const [before, after] = server.requests;
  expect(before.messages.at(-1).text).toContain('finding = "first"');
  expect(after.blocks.slice(0, before.blocks.length)).toEqual(before.blocks);
  expect(after.messages.slice(-2).map(({ text }) => text)).toEqual([
    "approval = true (version 2)",
    expect.stringContaining('finding = "second" (version 2)'),
  ]);
  expect(after.raw).not.toContain("4111-secret");
});

test.concurrent("teammates' increments never conflict, and each commits once, with its step", async () => {
  const { state, task } = await newScope();
  const turns = [[planFor("count"), ...Array(4).fill(add("count")), giveUp]];
  const played = await Promise.all([1, 2, 3].map(() => play({ ...task, turns })));
  const told = played.flatMap(({ results }) => results.slice(1, 5).map(({ value }) => value[0].value));
  expect(told.sort((a, b) => a - b)).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
  // An increment in front does not get a blind set past its check.
  const changes = [...add("count").args.changes, { key: "count", op: "set", value: 0 }];
  const { results } = await play({
    ...task,
    turns: [[planFor("count"), { tool: "state_update", args: { changes } }, giveUp]],
  });
  expect(results[1].text).toMatch(/^Conflict[^]*count = 12 \(version 12\)/);
  expect(await state.get("count")).toEqual({ value: 12, version: 12 });
});

test.concurrent("a fork sees the state as of its step, and writes privately until it is applied", async () => {
  const { state, task } = await newScope();
  await state.set("count", 1);
  const { run } = await play({ ...task, turns: [planFor("finding"), giveUp] });
  await state.set("count", 50);
  const at = await seqOf(run, "commit_plan");
  const forkWith = async (...calls) => {
    const [fork] = await run.fork({ at, model: script([[...calls, prove, finish()]]) });
    expect((await fork.result()).status).toBe("self_checked");
    return fork;
  };
  const [clean, clashing] = await Promise.all([
    forkWith(get("count"), set("finding", "A")),
    forkWith(add("count"), set("finding", "B")),
  ]);
  expect(await answersOf(clean)).toContain("count = 1 (version 1)");
  expect(await state.get("finding")).toMatchObject({ absent: "unset" });
  expect(await state.get("count", { run: clashing.id })).toEqual({ value: 2, version: 2 });

  const sdk = await drover();
  await expect(sdk.merge(clean.id, clashing.id)).rejects.toThrow(
    "conflict in the shared state, so nothing was merged: finding",
  );
  const merged = await sdk.merge(clean.id, (await forkWith(add("count"), set("finding", "A"))).id);
  expect((await merged.result()).status).toBe("self_checked");
  expect(await state.get("count", { run: merged.id })).toEqual({ value: 2, version: 2 });
  expect(await state.get("count")).toEqual({ value: 50, version: 2 });

  const refused = await cli(["apply", clashing.id]);
  expect(refused).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("conflict state:count") });
  expect(await clean.apply()).toMatchObject({ state: { written: ["finding"] } });
  expect(await state.get("finding")).toEqual({ value: "A", version: 1 });
  await clean.apply({ undo: true });
  expect(await state.get("finding")).toEqual({ value: null, version: 2, absent: "unset" });
});

test.concurrent("a revert undoes the run's own writes, names a conflict, and can itself be reverted", async () => {
  const { state, task } = await newScope();
  const { run } = await play({
    ...task,
    turns: [[planFor("finding"), set("finding", "one"), add("count"), set("finding", "two"), giveUp]],
  });
  await state.increment("count", 10);
  const revert = await run.revert(await seqOf(run, "one"));
  expect(revert.outcome.notes).toEqual([
    expect.stringContaining("finding is back to what it was at version 1"),
    expect.stringMatching(/conflict.* count /),
  ]);
  expect([await state.get("finding"), await state.get("count")]).toEqual([
    { value: "one", version: 3 },
    { value: 11, version: 2 },
  ]);
  const second = await run.revert(revert.seq - 1);
  expect(await state.get("finding")).toEqual({ value: "two", version: 4 });
  // What it had read before the revert does not count as stale.
  await run.revert(second.seq - 1);
  await run.resume();
  await run.result();
  expect(await state.get("finding")).toEqual({ value: "two", version: 6 });
});

test.concurrent("sub-tasks share their parent's scope, and cannot choose a role", async () => {
  const { scope, state } = await newScope();
  const run = await startCode(`
    export const reviewer = defineTask({ role: "reviewer", async run(task) {
      await task.state.wait("count", { equals: 1 });
      await task.state.set("approval", true);
    } });
    export default defineTask({ role: "worker", state: { scope: "${scope}" }, model: "${script([giveUp])}",
      checks: [{ type: "state", key: "approval", equals: true }],
      async run(task) {
        const id = await task.spawn(reviewer);
        const token = await task.state.lease("count");
        await task.state.increment("count");
        await task.state.release("count");
        await task.join(id);
        return [token, await task.spawn({ prompt: "Approve.", role: "reviewer" }).catch((error) => error.message)];
      },
    });`);
  expect(await run.result()).toMatchObject({
    status: "verified",
    output: [1, expect.stringContaining("must be exported")],
  });
  expect(await state.get("approval")).toEqual({ value: true, version: 1 });
});

/** Where a text occurs in the clear in Drover's tables. */
async function placesOf(text) {
  const { database } = temporal.store();
  const columns = {
    blobs: "encode(content, 'escape')",
    state_log: "t::text",
    intents: "t::text",
    runs: "t::text",
    queue: "t::text",
  };
  const places = [];
  for (const [table, column] of Object.entries(columns))
    if (await database.run(`select from drover.${table} t where strpos(${column}, $1) > 0`, [text])) places.push(table);
  return places;
}

test.concurrent("a queued steer is encrypted and masked like its run's steps, and goes with an erasure", async () => {
  const { state, task } = await newScope();
  const [secret, busy] = [randomUUID(), hold()];
  await state.set("card", secret);
  const { run } = await start({ ...task, turns: [get("card"), bash(busy.command)] });
  await busy.reached();
  expect(await run.steer(`Do not repeat ${secret}.`)).toEqual({ queued: true });
  expect((await run.info()).queued).toMatchObject([{ text: "Do not repeat [sensitive]." }]);
  expect(await placesOf(secret)).toEqual([]);
  await state.erase();
  const { status, queued } = await run.info();
  expect({ status, queued }).toEqual({ status: "failed", queued: undefined });
  expect(await placesOf(secret)).toEqual([]);
  expect(await run.replay()).toMatchObject({ problems: [] });
});

test.concurrent("sensitive values are encrypted and masked, and erasing them keeps the chain", async () => {
  const { scope, state, task } = await newScope();
  const [secret, written] = [randomUUID(), randomUUID()];
  await state.set("card", secret);
  const echo = { tool: "bash", args: { command: `echo ${secret}` } };
  const amended = plan({ type: "state", key: "card", changed: true }, { type: "file", path: secret, absent: true });
  const replies = byTurn([
    [planFor("card"), get("card")],
    [echo, amended],
    [set("card", written), prove],
    finish(`It was ${secret}.`, { card: secret }),
  ]);
  let placesOfSetback;
  const server = await serve(async (request) => {
    if (server.requests.length === 2) return { status: 500, body: { error: { message: `Choked on ${secret}.` } } };
    if (server.requests.length === 3) placesOfSetback = await placesOf(secret);
    return replies(request);
  });
  const output = z.object({ card: z.uuid() });
  const { run } = await start({ ...server.task, ...task, output, approve: ["state_set"] });
  const code = await startCode(`export default defineTask({ role: "worker", state: { scope: "${scope}" },
    async run(task) {
      await task.bash("echo " + (await task.state.get("card")).value);
      await task.state.wait("approval");
    } });`);
  const pending = await eventually(async () => (await run.info()).pending);
  expect(pending.intent.args).toEqual({ key: "card", value: "[sensitive]" });
  await eventually(async () => (await answersOf(code)).length === 2);
  await Promise.all([code.pause().then(() => code.resume()), run.approve()]);
  expect(await run.result()).toMatchObject({
    status: "self_checked",
    summary: "It was [sensitive].",
    output: { card: secret },
  });
  expect(placesOfSetback).toEqual([]);
  expect(server.requests[1].raw).toContain(secret);
  const [fork] = await run.fork({ at: await seqOf(run, "state_get"), turns: 0 });
  await fork.result();

  const runs = [run, code, fork];
  const receipt = await verifyReceipt(await run.receipt(), { env: sharedEnv });
  expect(receipt.passed).toBe(true);
  const sdk = await drover();
  const views = [...runs.map(stepsOf), run.info(), run.family(), run.evidence(), sdk.transcript(run.id)];
  const shown = JSON.stringify([await Promise.all([...views, textOf(run.exportPatch()), logOf(state)]), receipt]);
  for (const text of [secret, written]) {
    expect(shown).not.toContain(text);
    expect(await placesOf(text)).toEqual([]);
  }
  expect(await state.get("card")).toEqual({ value: written, version: 2 });

  expect((await state.erase()).endedRuns.sort()).toEqual([code.id, fork.id].sort());
  expect(await state.get("card", { version: 1 })).toMatchObject({ value: null, absent: "erased" });
  expect((await stepsOf(run)).map(({ kind }) => kind).slice(0, 6)).toEqual([
    "start",
    "baseline",
    "model",
    "tool",
    "erased",
    "erased",
  ]);
  for (const each of runs) expect(await temporal.historyText(each.id)).not.toMatch(new RegExp(`${secret}|${written}`));
  for (const each of [run, code]) expect(await each.replay()).toMatchObject({ problems: [] });
  expect(await code.apply({ force: true })).toMatchObject({ conflicts: [] });
  expect(await fork.info()).toMatchObject({ status: "failed", summary: expect.stringContaining("erased") });
  for (const goOn of [() => run.continue("More."), () => run.fork({ at: 1 }), () => run.revert(1), () => run.receipt()])
    await expect(goOn()).rejects.toThrow("This run is erased");
  const [show, log] = await Promise.all(["show", "log"].map((command) => cli([command, run.id])));
  expect(show.stdout).toMatch(/erased[^]*Next +drover log/);
  expect(log.stdout).toContain("erased");
  expect(await state.set("card", "a new one")).toEqual({ value: "a new one", version: 3 });
});
