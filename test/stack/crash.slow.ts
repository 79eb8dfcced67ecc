import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { layout } from "../../client/stack/home.ts";
import { ensureStack } from "../../client/stack/index.ts";
import { readState } from "../../client/stack/state.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";
import {
  answersOf,
  bash,
  byTurn,
  cli,
  counter,
  eventually,
  giveUp,
  hold,
  KEYS,
  plan,
  script,
  shell,
  stepsOf,
  useDrover,
  useModelServers,
  WIRE_MODELS,
  wrapUp,
} from "../support/drover.ts";
import { openSharedStore, scratch, sharedEnv } from "../support/shared-stack.ts";

/** Longer than an activity's heartbeat timeout, a workflow task's timeout and the command's own. */
const FREEZE_MS = 12_000;
const COMMAND_TIMEOUT_SECONDS = 10;

const home = join(scratch(), "home");
const settings = readSettings({ ...sharedEnv, DROVER_HOME: home });
const { drover, start, play } = useDrover({ ...KEYS, DROVER_HOME: home });
const serve = useModelServers();
beforeEach(() => ensureStack(settings));
afterAll(() => stopStack(settings));

/** A run that is in the second of a turn's three calls, each of which adds a line to a file. */
async function inMidCommand(model, { before = [], after = [], timeoutSeconds } = {}) {
  const held = hold();
  const calls = [
    bash("echo 1 >> count"),
    bash(`echo 2 >> count; ${held.command}`, timeoutSeconds),
    bash("echo 3 >> count"),
  ];
  const server = await serve(byTurn([[plan(), ...before], calls, [...after, ...wrapUp]]), model);
  const { run } = await start({ ...server.task, checks: ["test -f done"] });
  await held.reached();
  return { run, held, server };
}

/** Lets the command through each time that it is tried, and checks that the fault has left no mark. */
async function expectRecovery({ run, held, server }) {
  const releasing = setInterval(() => {
    for (const pid of held.pids()) void execa("kill", [String(pid)], { reject: false });
  }, 200);
  const { status } = await run.result().finally(() => clearInterval(releasing));
  expect(status).toBe("verified");
  expect(await shell(run, "cat count")).toBe("1\n2\n3\n");
  expect(server.rejections).toEqual([]);
  expect(server.requests.map(({ turn }) => turn)).toEqual([0, 1, 2]);
  const [, before, after] = server.requests;
  expect(after.blocks.slice(0, before.blocks.length)).toEqual(before.blocks);
  expect(after.messages.slice(-3)).toMatchObject(
    Array(3).fill({ role: "tool", text: expect.stringMatching(/^Exit code 0/) }),
  );
}

const kill = (part) => process.kill(readState(home).parts[part].pid, "SIGKILL");

test("kill -9 of the worker: runs on every wire format go on, and so does a service", async () => {
  const service = hold();
  const command = `${service.command} & exec node -e 'require("http").createServer((_, r) => r.end("up")).listen(8080)'`;
  const withService = {
    before: [{ tool: "start_service", args: { name: "web", command, port: 8080 } }],
    after: [bash(`node -e 'fetch("http://localhost:8080").then((r) => r.text()).then(console.log)'`)],
  };
  const cases = await Promise.all(
    WIRE_MODELS.map((model, index) => inMidCommand(model, index === 0 ? withService : {})),
  );
  kill("worker");
  await Promise.all([service.gone(), ...cases.map(({ held }) => held.gone())]);
  await Promise.all(cases.map(expectRecovery));
  const answers = await answersOf(cases[0].run);
  expect(answers).toContain("Exit code 0.\nup");
  expect(answers.join()).toMatch(/Restarted.*empty memory: web/);
  expect(await cases[0].run.replay()).toMatchObject({ passed: true });
});

test("kill -9 of the worker: what was queued arrives, and a run whose signal it never sent is woken", async () => {
  const state = await (await drover()).state("go");
  await state.define({ fields: { go: {} } });
  const wait = { tool: "state_wait", args: { key: "go" } };
  const { run: waiter } = await start({ state: { scope: "go" }, turns: [wait, giveUp] });
  const busy = hold();
  const { run } = await start({ turns: [bash(busy.command), giveUp] });
  const { database } = await openSharedStore({ ...sharedEnv, DROVER_HOME: home });
  await eventually(() => database.run("select from drover.intents where run_id = $1 and watcher <> ''", [waiter.id]));
  await Promise.all([busy.reached(), database.close()]);
  for (const text of ["A", "B"]) expect(await run.steer(text)).toEqual({ queued: true });
  const [firstTry] = busy.pids();
  process.kill(readState(home).parts.worker.pid, "SIGSTOP");
  await state.set("go", true);
  kill("worker");
  await eventually(() => !busy.pids().includes(firstTry));
  await busy.release();
  await Promise.all([waiter.result(), run.result()]);
  expect((await answersOf(waiter))[0]).toBe("go = true (version 1)");
  expect((await stepsOf(run)).flatMap(({ kind, intent }) => (kind === "steer" ? intent.text : []))).toEqual(["A", "B"]);
});

test.each(["temporal", "postgres"])("kill -9 of %s: the run goes on", async (part) => {
  const scenario = await inMidCommand("chat:local");
  kill(part);
  await expectRecovery(scenario);
});

test("a connection that cannot be recorded is not made, and its step is taken again", async () => {
  const server = await counter();
  const { database } = await openSharedStore({ ...sharedEnv, DROVER_HOME: home });
  await database.run(
    "alter table drover.intents add constraint outage check (attempts > 1 or reached = '{}') not valid",
  );
  try {
    const { results } = await play({ grants: server.grants, turns: [[plan(), bash(server.post("once")), giveUp]] });
    expect(results[1]).toMatchObject({ exitCode: 0, stdout: "1" });
    expect(server.posts).toEqual(["/once"]);
  } finally {
    server.stop();
    await database.run("alter table drover.intents drop constraint outage");
    await database.close();
  }
});

test("a stack that is frozen past every timeout, as on a laptop that sleeps, goes on", async () => {
  const scenario = await inMidCommand("chat:local", { timeoutSeconds: COMMAND_TIMEOUT_SECONDS });
  const { stdout } = await execa("ps", ["-e", "-o", "pid=,ppid="]);
  const table = stdout.split("\n").map((line) => line.trim().split(/\s+/).map(Number));
  const withDescendants = (root) => [
    root,
    ...table.filter(([, parent]) => parent === root).flatMap(([pid]) => withDescendants(pid)),
  ];
  const pids = withDescendants(readState(home).supervisor.pid);
  const signalAll = (signal) => execa("kill", [`-${signal}`, ...pids.map(String)], { reject: false });
  try {
    await signalAll("STOP");
    await sleep(FREEZE_MS);
    for (const { pid } of Object.values(readState(home).parts)) {
      expect(readFileSync(`/proc/${pid}/status`, "utf8")).toMatch(/^State:\tT/m);
    }
  } finally {
    await signalAll("CONT");
  }
  await expectRecovery(scenario);
});

test("when Temporal has lost every history, a closed run still replays and forks, and a live one goes on", async () => {
  const { run, steps } = await play({ turns: [[plan(), bash("echo one > notes")], giveUp] });
  const live = await inMidCommand("chat:local");
  const { database } = await openSharedStore({ ...sharedEnv, DROVER_HOME: home });
  await eventually(() => database.run("select from drover.histories where run_id = $1", [run.id]));
  await database.close();
  await stopStack(settings);
  rmSync(layout(home).temporal, { recursive: true });
  await ensureStack(settings);

  const replayed = steps.map(({ seq, hash }) => ({ seq, hash }));
  expect(await run.replay()).toMatchObject({ passed: true, histories: 1, replayed });
  const [fork] = await run.fork({ model: script([[bash("echo two >> notes"), ...wrapUp]]) });
  expect((await fork.result()).status).toBe("self_checked");
  expect(await shell(fork, "cat notes")).toBe("one\ntwo\n");
  await expectRecovery(live);
});

test("a Ctrl-C that comes too late to stop a start detaches from the run", async () => {
  const held = hold();
  const { pid } = readState(home).parts.temporal;
  process.kill(pid, "SIGSTOP");
  const starting = cli(["run", "Too late.", "--model", script([bash(held.command)])], { env: { DROVER_HOME: home } });
  let id;
  try {
    ({ id } = await eventually(async () => (await (await drover()).list()).find(({ name }) => name === "Too late.")));
    starting.kill("SIGINT");
  } finally {
    process.kill(pid, "SIGCONT");
  }
  expect(await starting).toMatchObject({ exitCode: 130, stdout: expect.stringContaining(id) });
  await (await (await drover()).get(id)).cancel();
});
