// The topology of docker-compose.yml as processes: workers and a client that share servers, and no folder.
import { randomUUID } from "node:crypto";
import { chmodSync, existsSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { connect, loadTask } from "../../client/index.ts";
import { ensureStack } from "../../client/stack/index.ts";
import { killIfPresent } from "../../client/stack/processes.ts";
import { readSettings } from "../../store/settings/settings.ts";
import {
  answersOf,
  bash,
  byTurn,
  cli,
  cliJson,
  eventually,
  giveUp,
  hold,
  KEYS,
  plan,
  script,
  shell,
  useDrover,
  wrapUp,
} from "../support/drover.ts";
import { freePort, spawnWorker, startWorker } from "../support/fleet.ts";
import { CHECKOUT } from "../support/installed.ts";
import { startModelServer } from "../support/model-server/index.ts";
import { site } from "../support/network.ts";
import { startS3 } from "../support/s3.ts";
import { openSharedStore, scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";
import { startTlsFront } from "./tls-front.ts";

const stack = await ensureStack(readSettings(sharedEnv));
const database = `fleet_${randomUUID().slice(0, 8)}`;
const keysSent = [];
const [s3, front, model, stranger] = await Promise.all([
  startS3(),
  startTlsFront(stack.temporal.address),
  startModelServer(byTurn([giveUp])),
  site((request, response) => (keysSent.push(request.headers.authorization), response.writeHead(401).end())),
  openSharedStore().then(({ database: shared }) =>
    shared.run(`create database ${database}`).then(() => shared.close()),
  ),
]);
const servers = {
  ...s3.env,
  ...front.env,
  DROVER_DATABASE_URL: stack.databaseUrl.replace("/postgres?", `/${database}?`),
  DROVER_TASK_QUEUE: database,
};
const clientEnv = { ...servers, DROVER_HOME: join(scratch(), "home") };
const { drover, start, play } = useDrover({ ...clientEnv, PATH: "/client/bin", HOME: "/client", SHARED: "client's" });
const temporal = useTemporal();

const tools = scratch({ "bin/only-here": "#!/bin/sh\necho found" });
chmodSync(join(tools, "bin/only-here"), 0o755);
const secrets = { SHARED: `shared-${randomUUID()}`, PRIVATE: `private-${randomUUID()}`, ...KEYS };
const workers = [];
async function addWorker(env = {}) {
  const ports = { metrics: await freePort(), health: await freePort() };
  const worker = await startWorker({
    ...servers,
    ...model.env,
    ...secrets,
    PATH: `${tools}/bin:${process.env.PATH}`,
    DROVER_SHARED_VARIABLES: "SHARED",
    DROVER_CONCURRENCY: "2",
    DROVER_DRAIN_TIME: "10m",
    DROVER_METRICS_ADDRESS: String(ports.metrics),
    DROVER_HEALTH_ADDRESS: String(ports.health),
    ...env,
  });
  workers.push(Object.assign(worker, { ports }));
  return worker;
}
afterAll(async () => {
  await Promise.all(workers.map(({ child }) => (child.kill("SIGKILL"), child)));
  front.stop();
  await Promise.all([s3.stop(), model.stop()]);
});

const get = (port, path) => fetch(`http://127.0.0.1:${port}${path}`);
const slotsUsed = async ({ ports }) =>
  Number(/^drover_slots_used\S* (\d+)/m.exec(await (await get(ports.metrics, "/metrics")).text())?.[1]);
const stepsBy = (worker, run) =>
  worker.logs().flatMap(({ msg, runId, seq }) => (msg === "step" && runId === run.id ? seq : []));
/** The worker that is taking a run's step now. */
const busyWith = (run) =>
  eventually(async () => {
    const [activity] = (await temporal.workflow(run.id).describe()).raw.pendingActivities;
    const isUnderWay = activity?.state === 2;
    return isUnderWay && workers.find(({ pid }) => parseInt(activity.lastWorkerIdentity) === pid);
  });
const events = async (run) => (await temporal.workflow(run.id).fetchHistory()).events;
const knowsOfCompany = (worker) =>
  eventually(() => worker.logs().findLast(({ msg }) => msg === "workers")?.present > 1);

/** Lets every try at a held command through, until `done`. */
function releasing(held, done) {
  const timer = setInterval(() => held.pids().forEach((pid) => killIfPresent(pid, "SIGTERM")), 200);
  return done.finally(() => clearInterval(timer));
}

async function startSleeper() {
  const source = `import { defineTask } from "drover/workflow"; export default defineTask({ run: (task) => task.sleep("1h") });`;
  const task = await loadTask(join(scratch({ "task.ts": source }), "task.ts"));
  const run = await (await drover()).start(task, { workspace: scratch() });
  const isSleep = (event) => event.activityTaskScheduledEventAttributes?.activityType.name === "effect";
  await eventually(async () => (await events(run)).some(isSleep));
  return run;
}

test.concurrent.each([
  ["a wrong API key", { TEMPORAL_API_KEY: "guess" }, /Cannot use Temporal's namespace.*wrong key/],
  ["no certificate", { TEMPORAL_TLS_CLIENT_CERT_PATH: "", TEMPORAL_TLS_CLIENT_KEY_PATH: "" }, /Cannot use Temporal/],
  ["no slots", { DROVER_CONCURRENCY: "0" }, /DROVER_CONCURRENCY is "0"\. Set it to a whole number/],
])("a worker with %s says so, and exits", async (_, wrong, message) => {
  const { exitCode, stderr } = await cli(["worker"], { env: { ...clientEnv, ...wrong } });
  expect([exitCode, stderr]).toEqual([2, expect.stringMatching(message)]);
});

test.concurrent("a log that cannot grow drops its lines, and goes on once there is room", async () => {
  const log = join(scratch(), "log");
  const code = `
    const { createLog } = await import(${JSON.stringify(join(CHECKOUT, "dist/activities/fleet/telemetry.js"))});
    const log = createLog({ logLevel: "info" });
    for (let line = 0; line < 100; line++) await new Promise((resolve) => (log.info("filling"), setImmediate(resolve)));
    fs.truncateSync(${JSON.stringify(log)});
    log.info("room again");`;
  await execa("sh", ["-c", 'ulimit -f 1; exec "$0" --input-type=module -e "$1" >> "$2"', process.execPath, code, log]);
  expect(JSON.parse(readFileSync(log, "utf8")).msg).toBe("room again");
});

test("a client that Temporal turns away says so, and leaves no run", async () => {
  const client = await connect({ env: { ...sharedEnv, ...clientEnv, TEMPORAL_API_KEY: "guess" } });
  const starting = client.start({ prompt: "Look.", model: script([giveUp]) }, { workspace: scratch() });
  await expect(starting).rejects.toThrow(/Cannot use Temporal's namespace.*wrong key/);
  expect(await client.list().finally(() => client.close())).toEqual([]);
});

test("a client starts no stack, and its run waits for a worker, whose programs and folders it then uses", async () => {
  const turns = [[plan(), bash("only-here; wc -c < large")], wrapUp];
  const { run, workspace } = await start({ files: { large: Buffer.alloc(300_000, randomUUID()) }, turns });
  rmSync(workspace, { recursive: true });
  expect((await cli(["list"], { env: clientEnv })).stderr).toMatch(/No worker .* `drover worker`/);

  const summaries = [];
  const waiting = run.steps({ from: Infinity, onWaiting: ({ summary }) => summaries.push(summary) }).next();
  expect(await eventually(() => summaries[0])).toBe("waiting for a worker");

  await Promise.all([addWorker(), addWorker({ DROVER_WORKSPACE_BACKEND: "directory" })]);
  await waiting;
  expect((await run.result()).status).toBe("self_checked");
  expect(await answersOf(run)).toContain("Exit code 0.\nfound\n300000");
  expect((await temporal.workflow(run.id).describe()).taskQueue).toBe(database);
  for (const home of [clientEnv.DROVER_HOME, ...workers.map((worker) => worker.home)])
    expect([existsSync(join(home, "stack")), existsSync(join(home, "credentials"))]).toEqual([false, false]);
  const listed = async () => new Set((await cliJson(["status"], { env: clientEnv })).workers.map(({ pid }) => pid));
  await eventually(() => listed().then((pids) => workers.every(({ pid }) => pids.has(pid))));
  await Promise.all(workers.map(knowsOfCompany));
});

test.each([
  ["DROVER_BLOBS", /DROVER_BLOBS/],
  ["TEMPORAL_ADDRESS", /Other workers serve the store.*TEMPORAL_ADDRESS/],
  ["DROVER_DATABASE_URL", /may be a fleet's.*DROVER_DATABASE_URL/],
])("a client that lacks %s is refused, and starts nothing", async (name, message) => {
  const home = join(scratch(), "home");
  const { failed, stderr } = await cli(["list"], { env: { ...servers, DROVER_HOME: home, [name]: "" } });
  expect([failed, stderr, existsSync(join(home, "stack/lock"))]).toEqual([true, expect.stringMatching(message), false]);
});

test("a run's steps go to the queue of the worker that took its last one", async () => {
  const { run } = await play({ turns: [[plan(), bash("echo 1 >> n"), bash("echo 2 >> n")], wrapUp] });
  const scheduled = (await events(run)).flatMap((event) => event.activityTaskScheduledEventAttributes ?? []);
  // A stall can send a step to the shared queue, and never to another worker's.
  const placed = scheduled.filter(({ taskQueue }) => taskQueue.name !== database);
  expect(placed.length).toBeGreaterThan(0);
  for (const { taskQueue, input } of placed) {
    const { seq } = JSON.parse(Buffer.from(input.payloads[0].data).toString());
    const named = workers.find(({ id }) => taskQueue.name === `${database}@${id}`);
    expect(stepsBy(named, run)).toContain(seq);
  }
  expect(await run.replay()).toMatchObject({ passed: true });
});

test("forks fill both workers and no more; waits take no slot, and a full fleet still cancels", async () => {
  const [held, sleepers] = [hold(), await Promise.all([1, 2, 3, 4].map(startSleeper))];
  const { run } = await play({ turns: [[plan(), bash("echo parent > note")], giveUp] });
  const forks = await run.fork({ count: 6, model: script([[bash(`${held.command}; cat note`), ...wrapUp]]) });
  await held.reached(4);
  await eventually(async () => (await Promise.all(workers.map(slotsUsed))).join() === "2,2");
  await Promise.all(sleepers.map((sleeper) => sleeper.cancel()));
  expect(held.pids().length).toBeLessThanOrEqual(4);

  const results = await releasing(held, Promise.all(forks.map((fork) => fork.result())));
  expect(results.map(({ status }) => status)).toEqual(Array(6).fill("self_checked"));
  for (const fork of forks) expect(await answersOf(fork)).toContain("Exit code 0.\nparent");
});

test("a task gets the workers' model key and the variables that they share, and nothing else of theirs", async () => {
  const turns = [[bash('echo "${#SHARED} ${PRIVATE:-unset}"')], giveUp];
  const [granted, named, wired, diverted, keyless] = await Promise.all([
    play({ grants: { env: ["SHARED"] }, turns }),
    play({ grants: { env: ["PRIVATE"] }, turns }),
    play({ model: "anthropic:claude-test", turns: [] }),
    play({ model: "anthropic:claude-test", modelOptions: { baseUrl: stranger.url }, turns: [] }),
    play({ model: "chat:local", modelOptions: { baseUrl: stranger.url }, turns: [] }),
  ]);
  expect(granted.results[0].stdout).toBe(`${secrets.SHARED.length} unset\n`);
  expect(named.info).toMatchObject({ status: "paused", summary: expect.stringMatching(/PRIVATE.*DROVER_SHARED_VAR/) });
  expect(await shell(named.run, 'echo "${PRIVATE:-unset}"')).toBe("unset\n");
  expect(wired.info.status).toBe("gave_up");
  expect(diverted.info).toMatchObject({ status: "paused", summary: expect.stringMatching(/to no server but its own/) });
  expect([keyless.info.status, new Set(keysSent)]).toEqual(["paused", new Set([undefined])]);
});

test("the key of a worker's certificate is hidden, even in a folder that a task may read", async () => {
  const folder = dirname(servers.TEMPORAL_TLS_CLIENT_KEY_PATH);
  const { results } = await play({ grants: { read: [folder] }, turns: [bash(`cat ${folder}/client.*`), giveUp] });
  expect(results[0].stdout.match(/BEGIN [A-Z ]+/g)).toEqual(["BEGIN CERTIFICATE"]);
});

test("a run keeps its task queue for a client that names another, which is told when nobody serves it", async () => {
  await using elsewhere = await connect({ env: { ...sharedEnv, ...clientEnv, DROVER_TASK_QUEUE: "unserved" } });
  const { run } = await play({ turns: [giveUp] });
  const [fork] = await (await elsewhere.get(run.id)).fork({ at: 1 });
  expect((await fork.result()).status).toBe("gave_up");

  const { id } = await elsewhere.start({ prompt: "Look.", model: script([giveUp]) }, { workspace: scratch() });
  const stranded = await (await drover()).get(id);
  await expect(stranded.cancel()).rejects.toThrow("Start one with DROVER_TASK_QUEUE=unserved.");
  await temporal.workflow(id).terminate();
});

test("a schedule cannot name a folder that only the client has", async () => {
  const schedules = await (await drover()).schedules();
  const creating = schedules.create(
    "nightly",
    { prompt: "Look.", model: script([giveUp]) },
    { every: "1d", workspace: scratch() },
  );
  await expect(creating).rejects.toThrow(/--git URL/);
});

test("metrics and health are served, and no grant reaches them; the logs hold no secret", async () => {
  const [{ ports }] = workers;
  const healthy = await eventually(() => get(ports.health, "/health").then((answer) => answer.ok && answer.json()));
  expect(healthy).toMatchObject({ ok: true, postgres: true, temporal: true });
  const metrics = (await Promise.all(workers.map(async (w) => (await get(w.ports.metrics, "/metrics")).text()))).join();
  expect(metrics).toMatch(/^drover_step_seconds_count\{.*kind="tool".*\} [1-9]/m);
  expect(metrics).toMatch(/^drover_runs_ended_total\{.*status="self_checked".*\} [1-9]/m);
  expect(metrics).toMatch(/^temporal_activity_schedule_to_start_latency/m);

  const hosts = workers.flatMap(({ ports }) => [ports.health, ports.metrics].map((port) => `localhost:${port}`));
  const command = hosts.map(
    (host) => `curl -sf -m 5 -o /dev/null ${host}/health || curl -sf -m 5 -o /dev/null ${host}/metrics; echo $?`,
  );
  const { results } = await play({ grants: { network: hosts }, turns: [[plan(), bash(command.join("\n"))], giveUp] });
  expect(results[1].stdout.trim().split("\n")).toEqual(hosts.map(() => expect.stringMatching(/^[1-9]/)));

  const logs = JSON.stringify(workers.map((worker) => worker.logs()));
  const own = [servers.TEMPORAL_API_KEY, servers.AWS_SECRET_ACCESS_KEY, "taskToken"];
  for (const secret of [...Object.values(secrets), ...own]) expect(logs).not.toContain(secret);
});

test("when a run's worker freezes, the other rebuilds its files and goes on; a forged worker costs a timeout", async () => {
  const held = hold();
  const made = bash("head -c 300000 /dev/urandom > large; sha256sum large > sum");
  const turns = [[plan(), made, bash(`echo once >> n; ${held.command}; sha256sum -c sum; cat n`)], wrapUp];
  const [{ run }, forged] = await Promise.all([
    start({ turns }),
    play({ limits: { steps: 1 }, turns: [plan(), wrapUp] }),
  ]);
  await held.reached();
  const [frozen, [first]] = [await busyWith(run), held.pids()];
  await temporal.workflow(forged.run.id).terminate();
  const head = { seq: 1, hash: "", status: "running", next: { type: "model", summary: "" }, worker: "0123456789ab" };
  await temporal.start("run", forged.run.id, [{ head }], database);

  process.kill(frozen.pid, "SIGSTOP");
  try {
    await eventually(() => held.pids().some((pid) => pid !== first));
    expect((await releasing(held, run.result())).status).toBe("self_checked");
  } finally {
    process.kill(frozen.pid, "SIGCONT");
  }
  expect(await answersOf(run)).toContain("Exit code 0.\nlarge: OK\nonce");
  await held.gone();
  await forged.run.resume({ limits: { steps: 100 } });
  expect((await forged.run.result()).status).toBe("self_checked");
  const queues = (await events(forged.run)).map((event) => event.activityTaskScheduledEventAttributes?.taskQueue.name);
  expect(queues).toContain(`${database}@0123456789ab`);
});

test("SIGTERM: a wait needs no worker, a command finishes where it is, and the worker exits with 0", async () => {
  const [held, stayer] = [hold(), workers[1]];
  const [service, before, after] = [hold(), hold(), hold()];
  stayer.child.kill("SIGTERM");
  expect((await stayer.child).exitCode).toBe(0);
  const leaver = workers[0];
  const { run } = await start({ turns: [[plan(), bash(`echo once >> n; ${held.command}; cat n`)], wrapUp] });
  const [sleeper] = await Promise.all([startSleeper(), held.reached()]);
  await eventually(async () => (await events(sleeper)).at(-1).timerStartedEventAttributes);
  const services = [{ name: "web", command: service.command }];
  const moving = await start({ services, turns: [[plan(), bash(before.command), bash(after.command)], giveUp] });
  await Promise.all([before.reached(), service.reached()]);
  const [pids, [leftBehind]] = [held.pids(), service.pids()];

  leaver.child.kill("SIGTERM");
  const heir = await addWorker({ DROVER_DRAIN_TIME: "0s" });
  await sleeper.cancel();
  expect((await get(leaver.ports.health, "/health")).status).toBe(503);
  // The service of a run that has moved ends on the worker that it left, which is still there.
  await before.release();
  await after.reached();
  await eventually(() => service.pids().length === 1 && service.pids()[0] !== leftBehind);
  await moving.run.cancel();
  expect(held.pids()).toEqual(pids);
  await held.release();
  expect((await leaver.child).exitCode).toBe(0);
  expect((await run.result()).status).toBe("self_checked");
  expect(await answersOf(run)).toContain("Exit code 0.\nonce");
  expect([stepsBy(leaver, run), stepsBy(heir, run)[0]]).toEqual([[1, 2, 3, 4], 5]);

  // With no time to drain, a command is cut short.
  await start({ turns: [bash(held.command)] });
  await held.reached();
  heir.child.kill("SIGINT");
  expect((await heir.child).exitCode).toBe(0);
  await held.gone();
});

test("a worker that fails after it has connected exits, so that it can be restarted", async () => {
  const taken = new URL(model.env.ANTHROPIC_BASE_URL).host;
  const { child } = spawnWorker({ ...servers, DROVER_HEALTH_ADDRESS: taken });
  try {
    expect(await eventually(() => child.exitCode, 45_000)).toBeGreaterThan(0);
  } finally {
    child.kill("SIGKILL");
  }
  expect((await child).stderr).toContain(taken);
});
