import { join } from "node:path";
import { loadTask } from "../../client/index.ts";
import {
  answersOf,
  bash,
  eventually,
  giveUp,
  held,
  hold,
  plan,
  script,
  stepsOf,
  useDrover,
} from "../support/drover.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover } = useDrover();
const temporal = useTemporal();

async function startCode(fields: string, input?: unknown) {
  const source = `import { defineTask } from "drover/workflow"; export default defineTask({ ${fields} });`;
  const definition = await loadTask(join(scratch({ "task.ts": source }), "task.ts"));
  return (await drover()).start(definition, { workspace: scratch(), input });
}

const stepWith = (run, tool) =>
  eventually(async () => (await stepsOf(run)).find(({ kind, intent }) => kind === "tool" && intent.tool === tool));

const WAITING_CHILD = JSON.stringify({ prompt: "Wait.", services: [], approve: ["give_up"], model: "MODEL" });

test.concurrent.each([
  ["paused", `await task.sleep("50s")`, "paused"],
  ["held", `await task.readFile("x")`, "waiting"],
  ["asleep", `await task.sleep("1h")`, "running"],
  ["waiting for another run", `await task.join(await task.spawn(${WAITING_CHILD}))`, "running"],
])("a run that is %s gives its sandbox back", async (_, wait, status) => {
  const service = hold();
  const run = await startCode(`
    services: [{ name: "s", command: ${JSON.stringify(service.command)}, ready: "true" }], approve: ["read_text"],
    async run(task) { await task.bash("true"); ${wait.replace("MODEL", script([giveUp]))}; }`);
  await stepWith(run, "bash");
  if (status === "paused") await run.pause();
  await eventually(async () => (await run.info()).status === status);
  await service.gone();
  expect((await run.info()).status).toBe(status);
  await run.cancel();
});

test.concurrent("a short sleep keeps the run's services, though housekeeping comes by", async () => {
  const service = hold();
  const run = await startCode(`
    services: [{ name: "s", command: ${JSON.stringify(service.command)}, ready: "true" }],
    async run(task) { await task.bash("true"); await task.sleep("7s"); await task.bash("true"); }`);
  await run.result();
  expect((await answersOf(run))[2]).toBe("Exit code 0.");
});

test.concurrent(
  "a wait outlasts any number of restarts, while a command that never finishes pauses the run",
  async () => {
    const store = await openSharedStore();
    const tryAfterRestarts = async (effect) => {
      const run = await startCode(`approve: ["*"], async run(task) { await ${effect}; await task.readFile("x"); }`);
      const { id } = await held(run);
      // What twenty lost workers leave behind, for the step that follows the approval.
      const sql = "update drover.intents set seq = $2, attempts = 20 where run_id = $1";
      await store.database.run(sql, [run.id, (await run.info()).head + 2]);
      await run.approve();
      const info = await eventually(async () => {
        const now = await run.info();
        return now.status !== "running" && now.pending?.id !== id && now;
      });
      await run.cancel();
      return info;
    };
    const [wait, command] = await Promise.all([`task.sleep("1ms")`, `task.bash("true")`].map(tryAfterRestarts)).finally(
      () => store.database.close(),
    );
    expect(wait.pending.intent.tool).toBe("read_text");
    expect(command).toMatchObject({ status: "paused", summary: expect.stringContaining("never finished") });
  },
);

/** Temporal suggests continue-as-new from 4 MiB of history on. `last` is sent just as that is reached. */
async function continueAsNew(run, last) {
  const workflow = temporal.workflow(run.id);
  const { runId: first } = await workflow.describe();
  for (let count = 0; count < 3; count++) await workflow.signal("wake", "x".repeat(1_500_000));
  await workflow.signal("steer", last);
  await eventually(async () => (await workflow.describe()).runId !== first);
}

test.concurrent("a meta-agent keeps its signals, its hold and its children through continue-as-new", async () => {
  const child = JSON.stringify({ prompt: "Work.", model: script([plan(), bash("touch done"), giveUp]) });
  const meta = await startCode(`approve: ["approve_run"], output: { type: "array" }, async run(task) {
    const id = await task.spawn(${child}, { hold: ["bash"] });
    let batch = await task.runs.observe([id]);
    while (!batch.runs[0].pending) batch = await task.runs.observe(batch.cursor);
    await task.runs.approve(id, batch.runs[0].pending.id);
    return [(await task.runs.wait(id)).status, ...(await task.messages())];
  }`);
  const pending = await held(meta);
  await continueAsNew(meta, "Sent at the turn.");
  expect((await meta.info()).pending).toEqual(pending);
  await meta.approve();
  expect((await meta.result()).output).toEqual(["gave_up", "Sent at the turn."]);
  expect(await meta.replay()).toMatchObject({ passed: true, histories: 2 });
});

test.concurrent("a meta-agent that only waits continues as new too, and still cancels its children", async () => {
  const child = JSON.stringify({ prompt: "Work.", model: script([giveUp]) });
  const meta = await startCode(`async run(task) { await task.join(await task.spawn(${child}, { hold: ["*"] })); }`);
  const run = await (await drover()).get((await stepWith(meta, "spawn")).outcome.value);
  await held(run);
  await continueAsNew(meta, "Go on.");
  expect((await run.info()).status).toBe("waiting");
  await meta.cancel();
  await eventually(async () => (await run.info()).status === "cancelled");
});
