import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { brotliDecompressSync } from "node:zlib";
import { Client, Connection } from "@temporalio/client";
import pg from "pg";
import { connect } from "../../client/index.ts";
import { newDatabase } from "../support/databases.ts";
import { cli, cliJson, shell, stepsOf } from "../support/drover.ts";
import { stackEnv } from "../support/own-stacks.ts";

// Today's code, started on the Postgres and the Temporal that 0.1.0 left behind. Never record these fixtures again.
const FIXTURE = fileURLToPath(new URL("../fixtures/format-1/live/", import.meta.url));
const unpacked = (name: string) => brotliDecompressSync(readFileSync(join(FIXTURE, `${name}.br`)));

const env = { ...stackEnv(""), DROVER_DATABASE_URL: await newDatabase() };
let drover, temporal, runs;

beforeAll(async () => {
  mkdirSync(join(env.DROVER_HOME, "temporal"), { recursive: true, mode: 0o700 });
  writeFileSync(join(env.DROVER_HOME, "temporal/temporal.db"), unpacked("temporal.db"));
  cpSync(join(FIXTURE, "blobs"), join(env.DROVER_HOME, "blobs"), { recursive: true });
  const postgres = new pg.Client({ connectionString: env.DROVER_DATABASE_URL });
  await postgres.connect();
  await postgres.query(unpacked("store.sql").toString()).finally(() => postgres.end());
  const up = await cli(["up"], { env });
  if (up.failed) throw new Error(up.stderr);
  drover = await connect({ env: { ...process.env, ...env } });
  const { address } = (await cliJson(["status"], { env })).temporal;
  temporal = new Client({ connection: await Connection.connect({ address }) });
  runs = await drover.list();
});

afterAll(async () => {
  await Promise.all([drover?.close(), temporal?.connection.close()]);
  await cli(["down"], { env });
});

const named = (name: string) => drover.get(runs.find((run) => run.name === name).id);

/** It must end in the workflow that 0.1.0 started, whose whole history must replay. */
async function ending(run) {
  await temporal.workflow.getHandle(run.id).result();
  expect(await run.replay()).toMatchObject({ problems: [], histories: 1 });
  return run.info();
}

test.each(["join", "race", "observe", "steered", "state-wait", "sealed", "cancelled"])(
  "the closed history of %s replays",
  async (name) => {
    const run = await named(`closed-${name}`);
    const { problems, replayed } = await run.replay();
    expect(problems).toEqual([]);
    expect(replayed.at(-1).seq).toBe((await run.info()).head);
  },
);

test("a journal in which a race's loser took its turn is still followed", async () => {
  const run = await named("closed-race");
  const [fork] = await run.fork({ at: (await run.info()).head - 1 });
  expect(await fork.result()).toMatchObject({ status: "verified", output: "joined after" });
});

test("a run in mid-command runs it again, on clean files", async () => {
  const run = await named("mid-command");
  expect(await ending(run)).toMatchObject({ status: "verified" });
  expect(await shell(run, "cat log")).toBe("ran\n");
});

test("an update, a signal and a meta-agent's steer that waited behind a command arrive once, in order", async () => {
  const run = await named("steered");
  expect(await ending(run)).toMatchObject({ status: "verified" });
  expect(await ending(await named("steering"))).toMatchObject({ status: "verified" });
  const told = (await stepsOf(run)).flatMap(({ kind, intent }) => (kind === "steer" ? intent.text : []));
  expect(told).toEqual(["By an update.", "By a signal.", "From a supervisor."]);
  expect(await shell(run, "cat log")).toBe("ran\n");
});

test("a paused run resumes, with the prompt and the tools that it had", async () => {
  const run = await named("paused");
  const [system] = await drover.transcript(run.id);
  expect(JSON.stringify(system.tools).length).toBeGreaterThan(10_000);
  await run.resume();
  expect(await ending(run)).toMatchObject({ status: "verified" });
  const [fork] = await run.fork();
  for (const { id } of [run, fork]) expect((await drover.transcript(id))[0]).toEqual(system);
});

test("a held run is approved, and its observer sees every step", async () => {
  const run = await named("held");
  await run.approve();
  expect(await ending(run)).toMatchObject({ status: "verified" });
  expect(await ending(await named("observing"))).toMatchObject({ status: "verified", output: "verified true" });
});

test("a sleep that is over ends, and one that is not goes on", async () => {
  expect(await ending(await named("asleep"))).toMatchObject({ status: "verified", output: "woke" });
  const run = await named("asleep-for-good");
  expect(await run.info()).toMatchObject({ status: "running", head: 1 });
  await run.cancel();
  expect(await ending(run)).toMatchObject({ status: "cancelled" });
});

test("a race whose join 0.1.0 had begun times out", async () => {
  expect(await ending(await named("racing"))).toMatchObject({ status: "verified", output: "late after" });
});

test("runs that wait for state, and a parent that joins one, go on once it is written", async () => {
  for (const scope of ["open", "open-sealed"]) await (await drover.state(scope)).set("word", "go");
  expect(await ending(await named("state-wait"))).toMatchObject({ status: "verified" });
  expect(await ending(await named("joining"))).toMatchObject({ status: "verified", output: "go" });
  const sealed = await named("sealed");
  await ending(sealed);
  expect(await sealed.result()).toMatchObject({ status: "verified", output: "go" });
});
