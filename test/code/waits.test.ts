import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { builtInTool, catalogue } from "../../activities/effects/tools.ts";
import { loadTask } from "../../client/index.ts";
import { WAITING_TOOLS } from "../../core/task/program.ts";
import { answersOf, eventually, giveUp, held, hold, seqOf, shell, stepsOf, useDrover } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover, start } = useDrover();
const temporal = useTemporal();

/** A task in a scope of its own. Its `child` makes a file once `go` is written. */
async function startCode(body: string, { fields = "", sensitive = false } = {}) {
  const scope = randomUUID();
  const state = await (await drover()).state(scope);
  await state.define({ fields: { go: { sensitive }, other: {} } });
  const source = `import { defineTask, z } from "drover/workflow";
    export const child = defineTask({ checks: ["test -f made"], async run(task) {
      await task.state.wait("go");
      await task.writeFile("made", "");
    } });
    export default defineTask({ state: { scope: "${scope}" }, output: z.any(), ${fields} async run(task) { ${body} } });`;
  const definition = await loadTask(`${join(scratch({ "task.ts": source }), "task.ts")}#default`);
  return { state, run: await (await drover()).start(definition, { workspace: scratch() }) };
}

const toolsOf = async (run) => (await stepsOf(run)).flatMap(({ kind, intent }) => (kind === "tool" ? intent.tool : []));

test("the workflow knows which tools wait", () => {
  const waiting = catalogue().flatMap(({ name }) => (builtInTool(name).until ? name : []));
  expect(new Set(waiting)).toEqual(WAITING_TOOLS);
});

const WAITS = [
  ["join", `task.join(await task.spawn(child), { takeFiles: false })`],
  ["observe", `task.runs.observe({ [await task.spawn(child)]: 3 })`],
  ["wait", `task.runs.wait(await task.spawn(child))`],
  ["state.wait", `task.state.wait("go")`],
];

test.concurrent.each(WAITS)("%s holds no activity, and a signal ends it ahead of its time limit", async (_, wait) => {
  const { run, state } = await startCode(`return (await Promise.race([${wait}, task.sleep("1h")])) !== undefined;`);
  await temporal.asleep(run.id);
  await state.set("go", true);
  expect((await run.result()).output).toBe(true);
  expect(await toolsOf(run)).not.toContain("sleep");
  expect(await run.replay()).toMatchObject({ problems: [] });
});

test.concurrent.each(WAITS)(
  "%s loses a race with sleep, and holds up neither later calls nor the end",
  async (_, wait) => {
    const { run } = await startCode(`const first = await Promise.race([${wait}, task.sleep("100ms")]);
    return [first ?? "late", (await task.bash("echo next")).stdout];`);
    expect((await run.result()).output).toEqual(["late", "next\n"]);
    expect((await toolsOf(run)).slice(-2)).toEqual(["sleep", "bash"]);
  },
);

test.concurrent("a sleep is a timer, and a steer neither waits for it nor begins it again", async () => {
  const { run } = await startCode(`await task.sleep("1h");`);
  await temporal.asleep(run.id);
  expect(await run.steer("Hello.")).toEqual({ queued: false });
  await temporal.asleep(run.id);
  await run.cancel();
  const { events } = await temporal.workflow(run.id).fetchHistory();
  const seconds = events.flatMap(({ timerStartedEventAttributes: timer }) =>
    timer ? Number(timer.startToFireTimeout.seconds) : [],
  );
  expect(seconds).toHaveLength(2);
  expect(seconds[1]).toBeLessThan(seconds[0]);
});

test.concurrent("a race has the same winner after a fork, a revert and a replay", async () => {
  const { run, state } = await startCode(
    `const first = await Promise.race([task.state.wait("go").then(() => "told"), task.sleep("2s").then(() => "late")]);
    await task.bash("echo after");
    await task.readFile("missing").catch(() => {});
    return first;`,
    { fields: `approve: ["read_text"],` },
  );
  const pending = await held(run);
  await state.set("go", true);
  const at = await seqOf(run, "sleep");
  const [fork] = await run.fork({ at });
  await run.revert(at);
  for (const each of [run, fork]) {
    await held(each, pending);
    await each.approve();
    expect((await each.result()).output).toBe("late");
    expect(await each.replay()).toMatchObject({ problems: [] });
  }
});

test.concurrent("a loser takes no files and uses up no change, unless it is awaited again", async () => {
  const busy = hold();
  const { run, state } = await startCode(
    `const id = await task.spawn(child);
    const joined = task.join(id);
    await Promise.race([joined, task.state.wait("go"), task.sleep("1ms")]);
    await task.bash(${JSON.stringify(busy.command)});
    const { value } = await task.state.wait("go");
    await task.runs.wait(id);
    const before = (await task.bash("ls")).stdout;
    return [value, before, (await joined).status];`,
    { fields: `checks: ["test -f made"],` },
  );
  await busy.reached();
  await state.set("go", "first");
  await busy.release();
  expect((await run.result()).output).toEqual(["first", "", "verified"]);
  expect(await shell(run, "ls")).toBe("made\n");
});

test.concurrent("waits that are made together end in their own order, also beside a busy loop", async () => {
  const { run } = await startCode(`const order = [];
    await Promise.all(["300ms", "100ms"].map((time) => task.sleep(time).then(() => order.push(time))));
    let isOver = false;
    task.sleep("200ms").then(() => (isOver = true));
    while (!isOver) await task.bash("true");
    return order;`);
  expect((await run.result()).output).toEqual(["100ms", "300ms"]);
  const [fork] = await run.fork({ at: (await run.info()).head - 1 });
  expect((await fork.result()).output).toEqual(["100ms", "300ms"]);
});

test.concurrent("a sealed run's race still replays once it is erased", async () => {
  const { run, state } = await startCode(
    `await Promise.race([task.state.wait("go"), task.sleep("2s")]); await task.state.wait("other");`,
    { sensitive: true },
  );
  await eventually(async () => (await toolsOf(run)).length === 1);
  await temporal.asleep(run.id);
  await run.steer("Hello.");
  await state.erase();
  await temporal.workflow(run.id).result();
  expect(await run.replay()).toMatchObject({ problems: [] });
});

test.concurrent("an agent's state_wait holds no activity, is held before it waits, and times out", async () => {
  const scope = randomUUID();
  const state = await (await drover()).state(scope);
  await state.define({ fields: { go: {}, other: {} } });
  const wait = (args) => ({ tool: "state_wait", args });
  const { run } = await start({
    state: { scope },
    approve: [{ contains: "other" }],
    turns: [wait({ key: "other" }), wait({ key: "go", timeout: "2s" }), giveUp],
  });
  await held(run);
  await run.approve({ args: { key: "go" } });
  await temporal.asleep(run.id);
  await state.set("go", 1);
  await run.result();
  expect((await answersOf(run)).slice(0, 2)).toEqual([
    expect.stringContaining("go = 1 (version 1)"),
    "go did not change as awaited within 2s.",
  ]);
});

test.concurrent("one answer settles a held wait, though other calls are pending", async () => {
  const body = `const slept = task.sleep("1ms").then(() => "slept", (error) => error.reason);
    for (const _ of [1, 2, 3]) await task.bash("sleep 0.01");
    return slept;`;
  const { run } = await startCode(body, { fields: `approve: ["sleep"],` });
  await held(run);
  await run.deny();
  await eventually(async () => (await toolsOf(run)).includes("sleep"));
  expect((await run.result()).output).toBe("denied");
  expect((await stepsOf(run)).filter(({ kind }) => kind === "hold")).toHaveLength(1);
});

test.concurrent("the time limit of a wait for state is not begun again by other steps", async () => {
  const { run } = await startCode(`let isOver = false;
    task.state.wait("go", { timeout: "3s" }).catch(() => (isOver = true));
    for (let naps = 0; naps < 20 && !isOver; naps++) await task.sleep("500ms");
    return isOver;`);
  expect((await run.result()).output).toBe(true);
});
