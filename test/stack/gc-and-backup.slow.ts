import { randomBytes, randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import fc from "fast-check";
import { z } from "zod";
import { connect, loadTask, verifyReceipt } from "../../client/index.ts";
import { findProgram, postgresSpec } from "../../client/stack/programs/find.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { Database } from "../../store/database.ts";
import { collect } from "../../store/gc/collect.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { openStore } from "../../store/store.ts";
import { archivedHistories } from "../../store/trace/histories.ts";
import { newDatabase } from "../support/databases.ts";
import {
  bash,
  CLI,
  cli,
  cliJson,
  counter,
  eventually,
  giveUp,
  hold,
  plan,
  script,
  stepsOf,
  wrapUp,
} from "../support/drover.ts";
import { describeFolder, sh } from "../support/files.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

// One store, with an ordinary user's outside Postgres, is filled, collected, backed up and restored in turn.

const SEED = Number(process.env.DROVER_TEST_SEED ?? 8);
const newHome = () => join(scratch(), "home");
const env = { ...sharedEnv, DROVER_HOME: newHome(), DROVER_DATABASE_URL: await newDatabase({ isOrdinary: true }) };
const restoredEnv = { ...sharedEnv, DROVER_HOME: newHome() };
// The restored runs must not wait on this queue.
env.DROVER_TASK_QUEUE = "before-the-restore";
let drover, store;

beforeAll(async () => {
  drover = await connect({ env });
  store = await openStore(readSettings(env));
});

afterAll(async () => {
  await Promise.all([drover?.close(), store?.database.close()]);
  await Promise.all([cli(["down"], { env }), cli(["down"], { env: restoredEnv })]);
});

const start = (turns, { workspace = scratch(), ...task } = {}) =>
  drover.start({ prompt: "Do the task.", model: script(turns), ...task }, { workspace });
const makeFiles = (name) => bash(`head -c 200000 /dev/urandom > ${name}; mkdir -p d; echo $RANDOM > d/${name}`);
const ended = async (run) => (await run.result()) && run;

async function startCode(body) {
  const source = `import { defineTask } from "drover/workflow";
    export default defineTask({ async run(task) { ${body} } });`;
  return drover.start(await loadTask(join(scratch({ "t.ts": source }), "t.ts")), { workspace: scratch() });
}

/** A subfolder of a repository, which ignores `d`. */
function project() {
  const top = scratch({ ".gitignore": "d\n", "app/shared": "same", "app/large": randomBytes(200_000) });
  sh(top, "git init -q");
  return join(top, "app");
}

async function startEachKind() {
  const scope = randomUUID();
  const state = await drover.state(scope);
  await state.define({ fields: { card: { sensitive: true } } });
  await state.set("card", "4111 1111");
  const work = [[plan(), makeFiles("a")], makeFiles("b"), wrapUp];
  const hidden = {
    hidden: { secret: scratch({ check: `test -e done # ${randomUUID()}` }) },
    checks: ["sh secret/check"],
  };
  const subtask = JSON.stringify({ prompt: "Help.", model: script(work) });
  const runs = await Promise.all([
    start(work, { workspace: project(), ...hidden }),
    start([{ tool: "state_get", args: { key: "card" } }, ...work], { workspace: project(), state: { scope } }),
    startCode(`await task.bash("echo $RANDOM | tee c"); await task.subtask(${subtask});`),
    start(work, { workspace: project() }),
  ]);
  return { scope, runs: await Promise.all(runs.map(ended)) };
}

/** All that a user can read of a run, through a connection that has cached nothing. */
async function everythingOf(ids, variables = env) {
  await using fresh = await connect({ env: variables });
  const read = async (id) => {
    const run = await fresh.get(id);
    const copy = join(scratch(), "copy");
    await run.checkout(copy);
    const { passed } = await verifyReceipt(await run.receipt(), { env: variables });
    const [steps, transcript, evidence] = [await stepsOf(run), await fresh.transcript(id), await run.evidence()];
    return { steps, transcript, evidence, passed, files: describeFolder(copy), changes: await run.changes() };
  };
  return await Promise.all(ids.map(read));
}

const ageWrites = () => store.database.run("update drover.writes set at = at - interval '2 hours'");
let kept, keptReadings, scope;

test(`after gc, each run that stays reads as it did, forks, replays and is undone (seed ${SEED})`, async () => {
  const made = await startEachKind();
  const { runs } = made;
  const [hidden, , code, spare] = runs;
  scope = made.scope;
  const travel = fc.record({ from: fc.nat(), back: fc.nat(6) });
  for (const { from, back } of fc.sample(travel, { seed: SEED, numRuns: 2 })) {
    const parent = runs.filter((run) => run !== spare && run !== code).at(from % (runs.length - 2));
    runs.push(await ended((await parent.fork({ at: (await parent.info()).head - back }))[0]));
  }
  const { workspace } = await hidden.info();
  const untouched = describeFolder(workspace);
  await hidden.apply();
  const pause = hold();
  const live = await startCode(
    `await task.bash("echo $RANDOM | tee e"); await task.bash(${JSON.stringify(pause.command)});`,
  );
  await pause.reached();

  const ids = (await drover.list()).map(({ id }) => id).filter((id) => id !== live.id);
  const before = await everythingOf(ids);
  const coins = fc.sample(fc.boolean(), { seed: SEED, numRuns: runs.length });
  const old = runs.filter((run, index) => run === spare || (run !== code && coins[index])).map(({ id }) => id);
  await store.database.run("update drover.runs set updated_at = now() - interval '31 days' where id = any($1)", [old]);
  await ageWrites();
  const foreseen = await cliJson(["gc", "--dry-run"], { env });
  const report = await drover.gc();
  expect(report).toMatchObject({ ...foreseen, dryRun: false, freedBytes: expect.any(Number) });
  expect(report.removedRuns).toContain(spare.id);
  expect(report.freedBytes).toBeGreaterThan(600_000);
  kept = ids.filter((id) => !report.removedRuns.includes(id));
  expect(ids.filter((id) => !kept.includes(id) && !old.includes(id))).toEqual([]);

  keptReadings = before.filter((_, index) => kept.includes(ids[index]));
  expect(await everythingOf(kept)).toEqual(keptReadings);
  await pause.release();
  await live.result();
  for (const id of [...kept, live.id]) expect((await (await drover.get(id)).replay()).problems).toEqual([]);
  const forkNearEnd = async (run) => {
    const { head, status } = await run.info();
    const [fork] = await run.fork({ at: head - 1 });
    expect((await fork.result()).status).toBe(status);
  };
  await Promise.all(runs.filter(({ id }) => kept.includes(id)).map(forkNearEnd));
  await hidden.apply({ undo: true });
  expect(describeFolder(workspace)).toEqual(untouched);
  expect((await (await drover.state(scope)).get("card")).value).toBe("4111 1111");
}, 300_000);

test("what code has asked for stays, though only its history names it, live or archived", async () => {
  const [first, second] = [hold(), hold()];
  const ask = ({ command }) => startCode(`await task.bash(${JSON.stringify(command)});`);
  const [live, cancelled] = await Promise.all([ask(first), ask(second)]);
  await Promise.all([first.reached(), second.reached()]);
  await cancelled.cancel();
  await eventually(async () => (await archivedHistories(store, cancelled.id)).length > 0);
  await ageWrites();
  await drover.gc();
  const asked = [first, second].map(({ command }) => sha256(JSON.stringify({ tool: "bash", args: { command } })));
  expect(await store.blobs.missing(asked)).toEqual(new Set());
  await live.cancel();
});

test("a named run goes, and its folder can be run on again though the caches still have its trees", async () => {
  const workspace = project();
  const first = await ended(await start([bash("true"), giveUp], { workspace }));
  await ageWrites();
  expect((await cli(["gc", first.id], { env })).stdout).toMatch(/^removed \S+\nRemoved 1 run and freed/);
  sh(workspace, "echo more >> shared");
  const second = await ended(await start([bash("cat shared; wc -c < large"), giveUp], { workspace }));
  expect(JSON.stringify(await stepsOf(second))).toMatch(/samemore\\n\s*200000/);
  const { disk } = await cliJson(["status"], { env });
  expect(Math.min(disk.database, disk.blobs, disk.caches, disk.free)).toBeGreaterThan(200_000);
});

/** Runs a block of commands of docs/storage.md as it stands. */
async function followDocs(heading, index, variables) {
  const section = readFileSync(new URL("../../docs/storage.md", import.meta.url), "utf8").split(`\n## ${heading}\n`)[1];
  const [, commands] = [...section.matchAll(/```sh\n(.*?)```/gs)][index];
  const shell = `drover() { "${process.execPath}" "${CLI}" "$@"; }\n${commands}`;
  return execa("bash", ["-ec", shell], { env: variables, extendEnv: false, stdin: "ignore", reject: false });
}

async function asFirstReleaseWroteIt(backup) {
  const { bin } = await findProgram(postgresSpec(readSettings(sharedEnv)));
  const leftOut = ["migrations*", "store", "writes", "workers", "execs", "exec_output", "grant_requests"];
  const flags = ["--format=custom", "--data-only", "--enable-row-security", "--schema=drover"];
  const url = `${env.DROVER_DATABASE_URL}&options=-cdrover.backup%3Don`;
  await execa`${join(bin, "pg_dump")} ${flags} ${leftOut.map((name) => `--exclude-table=drover.${name}`)}
    --file ${join(backup, "store.dump")} ${url}`;
  rmSync(join(backup, "rows.jsonl.gz"));
  const manifest = join(backup, "backup.json");
  writeFileSync(manifest, JSON.stringify({ ...JSON.parse(readFileSync(manifest, "utf8")), format: 4 }));
}

/** Those of the tables that a restore leaves as they were. */
async function rowsOf(databaseUrl) {
  const database = await Database.open(databaseUrl);
  const read = (queries, table) => queries.column(z.string(), `select md5(t::text) from drover.${table} t order by 1`);
  return database
    .transaction(async (queries) => {
      await queries.run("select set_config('drover.backup', 'on', true)");
      const rows = {};
      for (const table of ["blobs", "links", "state_log", "state_scopes", "applications", "spending", "schedules"])
        rows[table] = await read(queries, table);
      return rows;
    })
    .finally(() => database.close());
}

test("a backup of live runs is restored by the docs, and repeats no outside action that came after it", async () => {
  const [outside, inner, outer] = [await counter(), hold(), hold()];
  const quiet = await start([plan(), makeFiles("a"), bash(inner.command), wrapUp]);
  const loud = await start([plan(), [bash(outer.command), bash(outside.post("order"))], wrapUp], {
    grants: outside.grants,
  });
  await Promise.all([inner.reached(), outer.reached()]);
  await drover
    .schedules()
    .then((all) =>
      all.create("yearly", { prompt: "Look.", model: script([giveUp]) }, { cron: "0 0 1 1 *", workspace: scratch() }),
    );
  await loud.pause();
  const resumed = loud.resume();
  await eventually(async () => (await loud.info()).queued.length === 2);
  const BACKUP = join(scratch(), "backup");
  expect(await followDocs("Backup", 0, { ...env, BACKUP })).toMatchObject({ exitCode: 0 });
  await asFirstReleaseWroteIt(BACKUP);
  await Promise.all([inner.release(), outer.release(), quiet.result(), resumed.then(() => loud.result())]);
  expect(outside.posts).toEqual(["/order"]);

  // The first try gets almost to its end.
  const local = { ...sharedEnv, BACKUP, NEW_HOME: restoredEnv.DROVER_HOME };
  const TEMPORAL_ADDRESS = (await cliJson(["status"], { env })).temporal.address;
  expect((await followDocs("Restore", 0, { ...local, TEMPORAL_ADDRESS })).stderr).toContain("knows run");
  const { exitCode, stdout } = await followDocs("Restore", 0, local);
  expect([exitCode, stdout]).toEqual([0, expect.stringContaining(`  ${loud.id}`)]);

  await using restored = await connect({ env: restoredEnv });
  expect(await everythingOf(kept, restoredEnv)).toEqual(keptReadings);
  const schedules = await restored.schedules();
  expect(await schedules.list()).toMatchObject([{ name: "yearly", isPaused: true }]);
  await schedules.resume("yearly");
  expect(await schedules.list()).toMatchObject([{ isPaused: false, next: expect.any(String), lastProblem: undefined }]);
  await inner.release();
  expect((await (await restored.get(quiet.id)).result()).status).toBe("self_checked");
  const again = await restored.get(loud.id);
  // The queue comes back, but for its resume.
  expect(await again.result()).toMatchObject({ status: "paused", summary: expect.stringContaining("from a backup") });
  expect((await stepsOf(again)).slice(-2)).toMatchObject([{ kind: "pause" }, { intent: { signal: "pause" } }]);
  await again.resume();
  expect((await again.result()).status).toBe("self_checked");
  expect(JSON.stringify(await restored.transcript(loud.id))).toContain("whether that has been done already");
  expect(outside.posts).toEqual(["/order"]);
  outside.stop();
  for await (const { run, status } of restored.events({ after: "start" }))
    if (run === loud.id && status === "self_checked") break;
  const state = await restored.state(scope);
  expect((await state.get("card")).value).toBe("4111 1111");

  // From the local stack into the same directory, which the erasure must reach, and back to an outside Postgres.
  const keys = join(BACKUP, "objects/keys");
  const [key] = readdirSync(keys);
  await state.erase();
  const other = await restored.state(randomUUID());
  await other.define({ fields: { odd: {} } });
  await other.set("odd", 'tab\t "quote" \\N line\n\u2028 nul\0 \u{1f600}');
  const { url } = (await cliJson(["status"], { env: restoredEnv })).postgres;
  const before = await rowsOf(url);
  expect(await followDocs("Backup", 0, { ...restoredEnv, BACKUP })).toMatchObject({ exitCode: 0 });
  expect(readdirSync(BACKUP).sort()).toEqual(["backup.json", "objects", "rows.jsonl.gz"]);
  expect(readFileSync(join(keys, key)).some(Boolean)).toBe(false);
  const target = {
    ...sharedEnv,
    BACKUP,
    NEW_HOME: newHome(),
    // Beside the first store, which has the same id.
    DROVER_BLOBS: store.blobs.directory,
    NEW_DATABASE_URL: await newDatabase({ isOrdinary: true }),
  };
  renameSync(keys, join(BACKUP, "aside"));
  expect((await followDocs("Restore", 1, target)).stderr).toMatch(/The backup lacks \S+keys/);
  const partly = openStore({ databaseUrl: target.NEW_DATABASE_URL, blobDirectory: scratch() });
  await expect(partly).rejects.toThrow("only partly restored");
  renameSync(join(BACKUP, "aside"), keys);
  expect(await followDocs("Restore", 1, target)).toMatchObject({ exitCode: 0 });
  const after = await rowsOf(target.NEW_DATABASE_URL);
  // The worker may have archived a history since.
  expect({ ...after, blobs: before.blobs.filter((row) => after.blobs.includes(row)) }).toEqual(before);
  const copy = await openStore({ databaseUrl: target.NEW_DATABASE_URL, blobDirectory: target.DROVER_BLOBS });
  expect(existsSync(join(copy.blobs.objects.location, "keys", key))).toBe(true);
  const temporal = { references: () => [], forget: async () => {} };
  const everything = { selection: { olderThanMs: 0 }, graceMs: 0, dryRun: false, home: target.NEW_HOME, temporal };
  expect((await collect(copy, everything).finally(() => copy.database.close())).removedRuns).toContain(kept[0]);
  expect(await everythingOf([loud.id, quiet.id])).toHaveLength(2);
  expect((await (await drover.state(scope)).get("card")).value).toBe("4111 1111");
  expect((await followDocs("Restore", 1, target)).stderr).toContain("This store is not empty");
}, 300_000);
