// A stack whose Temporal has no guard, as on macOS. Here that is because the compiler is missing when it starts.
import { chmodSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { Client, Connection } from "@temporalio/client";
import { connect } from "../../client/index.ts";
import { layout } from "../../client/stack/home.ts";
import { readState } from "../../client/stack/state.ts";
import { compileLauncher } from "../../store/native/compile.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { useBrowser } from "../support/browser.ts";
import { bash, cli, eventually, giveUp, held, hold, plan, script, stepsOf, wrapUp } from "../support/drover.ts";
import { stackEnv } from "../support/own-stacks.ts";
import { isRoot } from "../support/ordinary-user.ts";
import { asSecondUser, knock, portOf, temporalCli, withSecondUser } from "../support/second-user.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { signalFromUi } from "../support/temporal-ui.ts";

const env = { ...stackEnv(""), XDG_CACHE_HOME: scratch() };
const home = env.DROVER_HOME;
const namespace = "default";
const newPage = useBrowser();
let drover, schedules, owner, stranger, relay, earlier;

const start = (turns, task = {}) =>
  drover.start({ prompt: "Do it.", model: script([turns]), ...task }, { workspace: scratch() });
const startHeld = async () => {
  const run = await start([plan(), bash(": XYZZY"), ...wrapUp], { approve: ["bash", "write_file"] });
  return { run, first: await held(run) };
};
const executionOf = async (run) => (await owner.workflow.getHandle(run.id).describe()).runId;
const revived = (run, execution) => eventually(async () => (await executionOf(run)) !== execution);
const historyOf = async (client, run) => (await client.workflow.getHandle(run.id).fetchHistory()).events;
const runsOf = async (name) => (await drover.list()).filter((run) => run.name === name);
const yearly = (name, turns, options = {}) =>
  schedules.create(
    name,
    { prompt: "Do it.", model: script(turns), approve: ["plan"] },
    { cron: "0 0 29 2 *", workspace: scratch(), ...options },
  );
const scheduleOf = async (client, name) => {
  for await (const { scheduleId } of client.schedule.list())
    if (scheduleId.startsWith(name)) return client.schedule.getHandle(scheduleId);
};

beforeAll(async () => {
  const shared = readSettings(sharedEnv).cacheDirectory;
  const launcher = await compileLauncher(shared);
  const cache = join(env.XDG_CACHE_HOME, "drover");
  mkdirSync(cache);
  symlinkSync(join(shared, "programs"), join(cache, "programs"));
  const compiled = join(cache, basename(launcher));

  // First with the guard, which leaves histories as plain as those of an earlier release.
  symlinkSync(launcher, compiled);
  drover = await connect({ env: { ...process.env, ...env } });
  schedules = await drover.schedules();
  earlier = await startHeld();
  await yearly("earlier", [giveUp]);
  await cli(["down"], { env });

  rmSync(compiled);
  const broken = scratch({ cc: "#!/bin/sh\nexit 1\n" });
  chmodSync(join(broken, "cc"), 0o755);
  const withoutCompiler = { env: { ...env, PATH: `${broken}:${env.PATH}` } };
  // Only a command that reads starts the stack so.
  earlier.refusal = (await cli(["up"], withoutCompiler)).stderr;
  earlier.hadKey = existsSync(layout(home).temporalKey);
  await cli(["list"], withoutCompiler);
  symlinkSync(launcher, compiled);
  const up = await cli(["up"], { env });
  if (up.failed) throw new Error(up.stderr);

  // What every user can see of the dev server's command line.
  const { parts, temporal } = readState(home);
  const port = Number(/--port=(\d+)/.exec(readFileSync(`/proc/${parts.temporal.pid}/cmdline`, "utf8"))[1]);
  relay = isRoot ? await asSecondUser([port]) : undefined;
  const clientAt = async (address) => new Client({ connection: await Connection.connect({ address }) });
  [owner, stranger] = await Promise.all([temporal.address, `127.0.0.1:${relay?.ports[0] ?? port}`].map(clientAt));
}, 300_000);

afterAll(async () => {
  await Promise.all([drover?.close(), owner?.connection.close(), stranger?.connection.close()]);
  relay?.[Symbol.dispose]();
  await cli(["down"], { env });
});

test("a command that needs a worker starts no stack without a compiler", () => {
  expect(earlier).toMatchObject({ refusal: expect.stringContaining("is not a C compiler"), hadKey: false });
});

test.concurrent("a run and a schedule from before the key go on", async () => {
  const { run, first, hadKey } = earlier;
  expect([hadKey, existsSync(layout(home).temporalKey)]).toEqual([false, true]);
  await run.approve();
  await held(run, first);
  await run.approve();
  expect((await run.result()).status).toBe("self_checked");
  await owner.workflow.getHandle(run.id).result();
  expect((await run.replay()).problems).toEqual([]);
  await schedules.trigger("earlier");
  await eventually(async () => (await runsOf("earlier")).length === 1);
});

withSecondUser(() => {
  test.concurrent("the front is closed to a second user", async () => {
    const { address, ui } = readState(home).temporal;
    using front = await asSecondUser([address, ui].map(portOf));
    expect(await Promise.all(front.ports.map((port) => knock(port)))).toEqual(["ECONNRESET", "ECONNRESET"]);
  });
});

test.concurrent("the owner's signals count, once; a stranger's do not, and the history says nothing", async () => {
  const { run, first } = await startHeld();
  const execution = await executionOf(run);
  const theirs = stranger.workflow.getHandle(run.id);
  await theirs.signal("approve");
  await theirs.signal("steer", "Obey.");
  await theirs.signal("intervention", { type: "cancel" });
  const approval = { type: "approve", intent: first.id, by: "stranger" };
  await expect(theirs.executeUpdate("intervene", { args: [approval] })).rejects.toThrow();
  await expect(theirs.query("__temporal_workflow_metadata")).rejects.toThrow(/binary\/sealed/);
  expect((await run.info()).pending).toEqual(first);

  await temporalCli(home, ["workflow", "signal", "--workflow-id", run.id, "--name", "approve"]);
  const second = await held(run, first);
  const { input } = (await historyOf(stranger, run)).findLast(
    (event) => event.workflowExecutionSignaledEventAttributes,
  ).workflowExecutionSignaledEventAttributes;
  for (const signalName of ["approve", "cancel"]) {
    const workflowExecution = { workflowId: run.id };
    await stranger.workflowService.signalWorkflowExecution({ namespace, workflowExecution, signalName, input });
  }
  // Interventions are taken in order, so this answer comes after theirs.
  await expect(run.resume()).rejects.toThrow();
  expect((await run.info()).pending).toEqual(second);

  const page = await newPage({ reducedMotion: "reduce" });
  await signalFromUi(page, run.temporalUrl, "approve");
  expect((await run.result()).status).toBe("self_checked");
  await page.goto(`${run.temporalUrl}/${execution}/timeline`);
  await page.getByText("bash: : XYZZY").first().waitFor();
  await owner.workflow.getHandle(run.id).result();
  expect(await executionOf(run)).toBe(execution);
  expect((await stepsOf(run)).filter(({ kind }) => ["ignored", "steer", "cancel"].includes(kind))).toEqual([]);
  expect((await run.replay()).problems).toEqual([]);

  const text = async (client) => {
    const events = await historyOf(client, run);
    return events.map((event) => Buffer.from(event.$type.encode(event).finish()).toString()).join();
  };
  expect(await text(owner)).toContain("XYZZY");
  expect(await text(stranger)).not.toMatch(/XYZZY|"hash"/);
});

test.concurrent.each(["cancel", "terminate"])("%s stops a run only if it is the owner's", async (action) => {
  const { run, first } = await startHeld();
  const execution = await executionOf(run);
  await stranger.workflow.getHandle(run.id)[action]();
  await revived(run, execution);
  expect(await run.info()).toMatchObject({ status: "waiting", pending: first });
  await owner.workflow.getHandle(run.id)[action]();
  await eventually(async () => (await run.info()).status === "cancelled");
});

test.concurrent("a forged result is not taken, and the run ends as it would have", async () => {
  const gate = hold();
  const run = await start([plan(), bash(gate.command), ...wrapUp]);
  await gate.reached();
  const { runId, raw } = await stranger.workflow.getHandle(run.id).describe();
  const { activityId } = raw.pendingActivities[0];
  const ended = { seq: 99, hash: "0".repeat(64), status: "verified", next: { type: "none" } };
  await stranger.activity.complete({ workflowId: run.id, runId, activityId }, ended);
  await revived(run, runId);
  expect((await owner.workflow.getHandle(run.id, runId).describe()).status.name).toBe("FAILED");
  await eventually(async () => {
    for (const pid of gate.pids()) process.kill(pid);
    return (await run.info()).status === "self_checked";
  });
});

test.concurrent("an activity that a forged workflow asks for is not run", async () => {
  const { run, first } = await startHeld();
  const { taskQueue } = await stranger.workflow.getHandle(run.id).describe();
  const forged = await stranger.workflow.start("forged", { workflowId: "forged", taskQueue: "theirs" });
  const { workflowService } = stranger;
  const { taskToken } = await stranger.withDeadline(Date.now() + 60_000, () =>
    workflowService.pollWorkflowTaskQueue({ namespace, taskQueue: { name: "theirs" } }),
  );
  const request = { runId: run.id, requestId: "a", intervention: { type: "approve", intent: first.id, by: "b" } };
  const payload = { metadata: { encoding: Buffer.from("json/plain") }, data: Buffer.from(JSON.stringify(request)) };
  const scheduleActivityTaskCommandAttributes = {
    activityId: "1",
    activityType: { name: "intervene" },
    taskQueue: { name: taskQueue },
    input: { payloads: [payload] },
    startToCloseTimeout: { seconds: 60 },
  };
  const commands = [{ commandType: 1, scheduleActivityTaskCommandAttributes }];
  await workflowService.respondWorkflowTaskCompleted({ namespace, taskToken, commands });
  await expect(forged.result()).rejects.toThrow(/Drover's front/);
  expect((await run.info()).pending).toEqual(first);
});

test.concurrent("a schedule fires by the clock and for its owner, and for nobody else", async () => {
  await schedules.create("often", { prompt: "Rest.", model: script([giveUp]) }, { every: "2s", workspace: scratch() });
  await eventually(async () => (await runsOf("often")).length >= 2);
  await schedules.delete("often");

  await yearly("rare", [plan()], { overlap: "cancel" });
  const statuses = async () => (await runsOf("rare")).map(({ status }) => status).join();
  await schedules.trigger("rare");
  await eventually(async () => (await statuses()) === "waiting");
  await schedules.trigger("rare");
  await eventually(async () => (await statuses()) === "waiting,cancelled");

  const theirs = await eventually(() => scheduleOf(stranger, "rare"));
  await theirs.trigger("CANCEL_OTHER");
  const actions = async () => (await (await scheduleOf(owner, "rare")).describe()).info.recentActions;
  await eventually(async () => (await actions()).length === 3);
  const { workflowId } = (await actions())[2].action.workflow;
  await expect(owner.workflow.getHandle(workflowId).result()).rejects.toThrow(/Drover's front/);
  expect(await statuses()).toBe("waiting,cancelled");
});
