import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { WorkflowClient } from "@temporalio/client";
import { loadTask } from "../../client/index.ts";
import {
  answersOf,
  bash,
  byTurn,
  cli,
  counter,
  eventually,
  finish,
  giveUp,
  held,
  hold,
  KEYS,
  plan,
  script,
  seqOf,
  shell,
  stepsOf,
  useDrover,
  useModelServers,
  write,
} from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

// Where one mechanism of a run meets another: travel and holds, failures and outside actions, the store and Temporal.

const { drover, start, play } = useDrover({ ...KEYS, TICKET_TOKEN: "ticket-token" });
const serve = useModelServers();
const temporal = useTemporal();

test.concurrent("a start that is so slow that a worker starts the workflow first still succeeds", async () => {
  const busy = hold();
  const prototype = WorkflowClient.prototype;
  const startWorkflow = Reflect.get(prototype, "start");
  prototype.start = async function (type, options) {
    if (options.workflowId.includes("dawdle")) await busy.reached();
    return startWorkflow.call(this, type, options);
  };
  const { run } = await start({ prompt: "Dawdle.", turns: [bash(busy.command), finish()] });
  prototype.start = startWorkflow;
  expect(busy.pids()).toHaveLength(1);
  await busy.release();
  expect((await run.result()).status).toBe("unchanged");
});

test.concurrent("exec's command does not outlive a client that is killed", async () => {
  const busy = hold();
  const { run } = await play({ turns: [finish()] });
  const client = cli(["exec", run.id, "--", "bash", "-c", busy.command]);
  await busy.reached();
  client.kill("SIGKILL");
  await busy.gone();
  const rows = () => temporal.store().database.run("select from drover.execs where run_id = $1", [run.id]);
  await expect(eventually(async () => (await rows()) === 0)).resolves.toBe(true);
});

test.concurrent("an outside action is not made again by a fork or a revert to the turn that asked for it", async () => {
  const server = await counter();
  const { run } = await play({
    grants: server.grants,
    turns: [plan(), [bash("true"), bash(server.post("once"))], giveUp],
  });
  const at = (await seqOf(run, "once")) - 2;
  const [branch] = await run.fork({ at });
  await run.revert(at);
  await run.resume();
  await Promise.all([run.result(), branch.result()]).finally(server.stop);
  expect(server.posts).toEqual(["/once"]);
});

test.concurrent("an outside action is not made again by a fork of the command that is still making it", async () => {
  const [server, busy] = [await counter(), hold()];
  const { run } = await start({
    grants: server.grants,
    turns: [plan(), bash(`${server.post("once")}; ${busy.command}`), giveUp],
  });
  await busy.reached();
  const [branch] = await run.fork();
  await eventually(async () => server.posts.length > 1 || (await branch.info()).status === "gave_up");
  await run.cancel().finally(server.stop);
  expect(server.posts).toEqual(["/once"]);
  expect(JSON.stringify(await stepsOf(branch))).toMatch(/not undone: step \d+, .*under way/);
});

test.concurrent("an outside action does not hide why the setup command that made it failed", async () => {
  const server = await counter();
  const setup = [`${server.post("setup")}; echo "no such" package; exit 1`];
  const { run, info } = await play({ grants: server.grants, setup, turns: [giveUp] }).finally(server.stop);
  expect(info).toMatchObject({ status: "failed", summary: expect.stringContaining("no such package") });
  expect((await run.revert(0)).outcome.notes).toEqual([expect.stringMatching(/not undone.*\/setup/)]);
  await run.cancel();
});

test.concurrent(
  "an outside action that begins while a cancel is committing is on record, and the keys last until then",
  async () => {
    const busy = hold();
    const { run } = await start((await serve(byTurn([bash(busy.command)]))).task);
    await busy.reached();
    const { database } = temporal.store();
    const keys = join(sharedEnv.DROVER_HOME, "credentials", run.id);
    const { cancelled, hadKeys } = await database.transaction(async (lock) => {
      await lock.run("select from drover.runs where id = $1 for no key update", [run.id]);
      const cancelled = run.cancel();
      await eventually(() => lock.run("select from pg_locks where pg_backend_pid() = any (pg_blocking_pids(pid))"));
      const reach = JSON.stringify({ target: "late.example:443", tier: "irreversible" });
      await lock.run("update drover.intents set reached = array[$2] where run_id = $1", [run.id, reach]);
      return { cancelled, hadKeys: existsSync(keys) };
    });
    await cancelled;
    expect({ answers: await answersOf(run), hadKeys, hasKeys: existsSync(keys) }).toEqual({
      answers: [expect.stringMatching(/unknown.*late\.example/)],
      hadKeys: true,
      hasKeys: false,
    });
  },
);

test.concurrent("an outside action of a closed run is compensated with the task's variables", async () => {
  const folder = scratch({
    "tasks.ts": `
        import { writeFileSync } from "node:fs";
        import { defineTask, defineTool, z } from "drover/workflow";
        const book = defineTool({
          name: "book", description: "Book.", input: z.object({ folder: z.string() }), tier: "compensable",
          run: () => null,
          compensate: ({ folder }, _, { env }) => writeFileSync(folder + "/token", String(env.TICKET_TOKEN)),
        });
        export default defineTask({ prompt: "Book.", tools: [book], grants: { env: ["TICKET_TOKEN"] } });`,
  });
  const model = script([[plan(), { tool: "book", args: { folder } }], giveUp]);
  const definition = { ...(await loadTask(join(folder, "tasks.ts"))), model };
  const run = await (await drover()).start(definition, { workspace: scratch() });
  await run.result();
  await run.revert(0);
  await run.cancel();
  expect(readFileSync(join(folder, "token"), "utf8")).toBe("ticket-token");
});

test.concurrent("a step that waited for review waits again after a fork or a revert to it", async () => {
  const { run } = await start({ approve: ["diff"], turns: [plan(), write("bad", ""), giveUp] });
  const first = await held(run);
  await run.deny();
  await run.result();
  const [branch] = await run.fork({ at: first.seq });
  await run.revert(first.seq);
  await run.resume();
  for (const each of [branch, run]) {
    expect(await each.info()).toMatchObject({ status: "waiting", pending: { reason: "diff", seq: first.seq } });
    await expect(each.approve({ intent: first.id })).rejects.toThrow(/is not held/);
    await each.deny();
    await each.result();
    expect(await shell(each, "ls")).toBe("");
  }
});

test.concurrent("a refused turn leaves a conversation that can be continued or forked", async () => {
  const server = await serve([{ text: "I", calls: [bash("true")], stop: "refusal" }, { text: "A." }, { text: "B." }]);
  const { run, info } = await play(server.task);
  expect(info.status).toBe("failed");
  const [branch] = await run.fork();
  await branch.result();
  await run.continue("Put another way.");
  await run.result();
  expect(server.rejections).toEqual([]);
  expect(server.requests.map(({ messages }) => messages.at(-1).role)).toEqual(["user", "user", "user"]);
});

test.concurrent("a step that keeps losing its worker pauses the run, and says so", async () => {
  const { run, info } = await play({ limits: { steps: 1 }, turns: [bash("true"), finish()] });
  const crashed = "update drover.intents set seq = $2, attempts = 50 where run_id = $1";
  await temporal.store().database.run(crashed, [run.id, info.head + 2]);
  await run.resume({ limits: { steps: 100 } });
  expect(await run.result()).toMatchObject({ status: "paused", summary: expect.stringMatching(/never finished/) });
  await run.resume();
  expect((await run.result()).status).toBe("unchanged");
});

test.concurrent.each([
  ["held", { approve: ["bash"] }, "waiting", (run) => run.approve()],
  ["paused", { limits: { steps: 1 } }, "paused", (run) => run.resume({ limits: { steps: 100 } })],
])("the workflow of a %s run continues as new, once, when its history is large", async (_, task, status, release) => {
  const { run } = await start({ ...task, turns: [bash("true"), finish()] });
  await eventually(async () => (await run.info()).status === status);
  const workflow = temporal.workflow(run.id);
  const { runId: first } = await workflow.describe();
  // Temporal suggests it from 4 MiB on.
  for (let count = 0; count < 3; count++) await workflow.signal("wake", "x".repeat(1_500_000));
  await eventually(async () => (await workflow.describe()).runId !== first);
  const { runId: second } = await workflow.describe();
  await release(run);
  expect(await workflow.result()).toMatchObject({ status: "unchanged" });
  expect((await workflow.describe()).runId).toBe(second);
  expect(await run.replay()).toMatchObject({ passed: true, histories: 2 });
});

test.concurrent("the workflow takes the store's head in place of one that the store never had", async () => {
  const { run, info } = await play({ turns: [finish()] });
  await temporal.workflow(run.id).result();
  const head = { seq: 999, hash: "0".repeat(64), status: "running", next: { type: "model", summary: "" } };
  const workflow = await temporal.start("run", run.id, [{ head }]);
  try {
    await eventually(async () => (await workflow.describe()).status.name === "COMPLETED");
  } finally {
    await workflow.terminate().catch(() => {});
  }
  expect(await run.info()).toEqual(info);
});
