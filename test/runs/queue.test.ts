import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { loadTask } from "../../client/index.ts";
import {
  bash,
  cli,
  eventually,
  finish,
  hold,
  plan,
  seqOf,
  shell,
  stepsOf,
  useDrover,
  wrapUp,
  write,
} from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover, start } = useDrover();
const temporal = useTemporal();

/** A run in the middle of a command. */
async function busyRun(task = {}) {
  const busy = hold();
  const { run } = await start({ turns: [plan(), bash(`touch half; ${busy.command}`), wrapUp], ...task });
  await busy.reached();
  return { run, busy };
}

/** What people did, as the trace has it. */
const interventionsOf = async (run) =>
  (await stepsOf(run))
    .filter(({ kind }) => ["steer", "pause", "resume", "revert", "cancel", "ignored", "rules"].includes(kind))
    .map(({ kind, intent }) => [kind, intent.text].filter(Boolean).join(" "));

const queueOf = async (run) => ((await run.info()).queued ?? []).map(({ type, text }) => text ?? type);
const queueHas = (run, length) => eventually(async () => (await queueOf(run)).length === length);

test.concurrent("a steer that interrupts brings in the earlier ones first", async () => {
  const { run, busy } = await busyRun();
  expect(await run.steer("A")).toEqual({ queued: true });
  expect(await run.steer("B", { interrupt: true })).toEqual({ queued: false });
  await busy.gone();
  await run.result();
  const said = (await (await drover()).transcript(run.id)).flatMap(({ role, text }) => (role === "user" ? text : []));
  expect(said.slice(1)).toEqual(["A", "B"]);
  expect(await shell(run, "ls")).toBe("done\n");
});

test.concurrent(
  "the CLI, a signal, a meta-agent and the SDK queue in the order sent, and `show` lists them",
  async () => {
    const { run, busy } = await busyRun();
    expect((await cli(["steer", run.id, "One.", "--by", "reviewer"])).stdout).toMatch(/^Queued/);
    await temporal.workflow(run.id).signal("steer", "Two.");
    await run.steer("Three.");
    const source = `import { defineTask } from "drover/workflow";
    export default defineTask({ run: (task, id) => task.runs.steer(id, "Four.") });`;
    const definition = await loadTask(join(scratch({ "task.ts": source }), "task.ts"));
    const meta = await (await drover()).start(definition, { workspace: scratch(), input: run.id });
    await queueHas(run, 4);
    expect((await cli(["pause", run.id])).stdout).toMatch(/^Queued/);
    expect(await queueOf(run)).toEqual(["One.", "Two.", "Three.", "Four.", "pause"]);
    expect((await cli(["show", run.id])).stdout).toMatch(/Queued.*\n +steer One\. +by reviewer\n(.*\n){3} +pause\n/);

    await busy.release();
    expect(await run.result()).toMatchObject({ status: "paused", queued: undefined });
    expect(await interventionsOf(run)).toEqual(["steer One.", "steer Two.", "steer Three.", "steer Four.", "pause"]);
    expect(await shell(run, "ls")).toBe("half\n");
    expect((await meta.result()).status).toBe("unchanged");
    expect(await run.steer("Five.")).toEqual({ queued: false });
    await run.cancel();
    expect(await run.replay()).toMatchObject({ problems: [] });
  },
);

const MANY = Array.from({ length: 15 }, (_, index) => `Steer ${index}.`);

/** More at once than Temporal lets a workflow have updates. Returns the order in which they arrived. */
async function flood(run) {
  expect(await Promise.all(MANY.map((text) => run.steer(text)))).toEqual(MANY.map(() => ({ queued: true })));
  const queue = await queueOf(run);
  expect(queue.toSorted()).toEqual(MANY.toSorted());
  return queue;
}

test.concurrent(
  "queued steers do not block a fork or a cancellation, and the trace says what became of them",
  async () => {
    const { run, busy } = await busyRun();
    const queue = await flood(run);
    const [fork] = await run.fork({ turns: 0, at: 1 });
    expect(await fork.result()).toMatchObject({ status: "paused", queued: undefined });
    await Promise.all([run.cancel(), fork.cancel()]);
    await busy.gone();
    expect(await interventionsOf(run)).toEqual(["cancel", ...queue.map((text) => `ignored ${text}`)]);
    expect((await stepsOf(run)).at(-1).outcome.reason).toMatch(/cancelled/);
    expect(await run.info()).toMatchObject({ status: "cancelled", queued: undefined });
    await expect(run.steer("Late.")).rejects.toThrow(/already ended/);
  },
);

test.concurrent(
  "queued steers do not block a revert, and a refused answer leaves them and the command alone",
  async () => {
    const { run, busy } = await busyRun();
    const queue = await flood(run);
    const pids = busy.pids();
    await expect(run.approve({ intent: "none" })).rejects.toThrow(/not held/);
    expect([await queueOf(run), busy.pids()]).toEqual([queue, pids]);
    await run.pause();
    await run.revert(await seqOf(run, "commit_plan"));
    await busy.gone();
    expect(await interventionsOf(run)).toEqual([...queue.map((text) => `steer ${text}`), "pause", "revert"]);
    await run.cancel();
  },
);

test.concurrent("a resume and a supervisor's rules take their turn behind a queued pause", async () => {
  const { run, busy } = await busyRun();
  expect(await run.pause()).toEqual({ queued: true });
  const resumed = run.resume();
  await queueHas(run, 2);
  const ruled = run.hold(["http"]);
  await queueHas(run, 3);
  await busy.release();
  await Promise.all([resumed, ruled]);
  expect((await run.result()).status).toBe("self_checked");
  expect(await interventionsOf(run)).toEqual(["pause", "resume", "rules"]);
});

test.concurrent(
  "a steer that waits behind the run's last step is on record, and the run keeps its result",
  async () => {
    const busy = hold();
    const { run } = await start({
      checks: [`test -f done && ${busy.command}`],
      turns: [plan(), wrapUp.slice(0, -1), write("other", ""), finish()],
    });
    await busy.reached();
    expect(await run.steer("Too late.")).toEqual({ queued: true });
    await busy.release();
    await temporal.workflow(run.id).result();
    expect((await stepsOf(run)).slice(-2)).toMatchObject([
      { kind: "verify" },
      {
        kind: "ignored",
        intent: { signal: "steer", text: "Too late." },
        outcome: { reason: expect.stringMatching(/ended/) },
      },
    ]);
    expect(await run.info()).toMatchObject({ status: "verified", queued: undefined });
    expect(await run.receipt()).toContain("payload");
    expect(await run.replay()).toMatchObject({ problems: [] });
  },
);

test.concurrent("the queue outlasts continue-as-new", async () => {
  const { run, busy } = await busyRun();
  const workflow = temporal.workflow(run.id);
  await run.steer("Before.");
  // Temporal suggests continue-as-new from 4 MiB of history on.
  for (let count = 0; count < 3; count++) await workflow.signal("wake", "x".repeat(1_500_000));
  await run.steer("After.");
  await busy.release();
  await workflow.result();
  expect(await interventionsOf(run)).toEqual(["steer Before.", "steer After."]);
  expect(await run.replay()).toMatchObject({ problems: [], histories: 2 });
});

test.concurrent("a steer that reaches its workflow only after the run's end keeps its text", async () => {
  const { run } = await start({ turns: [plan(), wrapUp] });
  await temporal.workflow(run.id).result();
  await (await temporal.signalWithStart(run.id, "steer", "Too late.")).result();
  expect(await interventionsOf(run)).toEqual(["ignored Too late."]);
});

test.concurrent("a full queue refuses another steer", async () => {
  const { run } = await busyRun();
  const { database } = temporal.store();
  const fill = `insert into drover.queue (run_id, request_id, intervention)
    select $1, n, '{"type":"pause"}' from generate_series(1, 999) as n`;
  await database.run(fill, [run.id]);
  expect(await run.steer("The last.")).toEqual({ queued: true });
  await expect(run.steer("One more.")).rejects.toThrow(/1000 interventions are queued/);
  await database.run("delete from drover.queue where run_id = $1", [run.id]);
  await run.cancel();
});

test.concurrent(
  "what was queued at a run's end is ignored before its result, and stays out of a follow-up",
  async () => {
    const busy = hold();
    const checks = [`if [ -f done ]; then ${busy.command}; fi; test -f done`];
    const { run } = await start({ checks, turns: [plan(), wrapUp] });
    await busy.reached();
    const queue = await flood(run);
    const followUp = run.result().then(async (info) => [info, await run.continue("More.")]);
    await busy.release();
    const [info] = await followUp;
    expect(info).toMatchObject({ status: "verified", queued: undefined });
    await run.cancel();
    expect((await interventionsOf(run)).slice(0, -1)).toEqual(queue.map((text) => `ignored ${text}`));
  },
);

test.concurrent("an intervention waits while Temporal turns updates away for a failing workflow task", async () => {
  const { run } = await start({ turns: [plan(), wrapUp] });
  await run.result();
  await temporal.workflow(run.id).result();
  const failing = await temporal.startFailing(run.id);
  const reverting = run.revert(1);
  expect(await Promise.race([reverting, sleep(1500, "waiting")])).toBe("waiting");
  await failing.terminate();
  expect(await reverting).toMatchObject({ kind: "revert" });
  await run.cancel();
});
