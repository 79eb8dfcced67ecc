import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import pg from "pg";
import { replayHistory } from "../client/runs/replay.ts";
import { SCHEMA_VERSION } from "../store/database.ts";
import { openStore } from "../store/store.ts";
import { checkChain } from "../store/trace/chain.ts";
import { archivedHistories } from "../store/trace/histories.ts";
import { describeRuns } from "../store/trace/run-info.ts";
import { findRun } from "../store/trace/runs.ts";
import { readSteps } from "../store/trace/steps.ts";
import { openSharedStore, scratch } from "./support/shared-stack.ts";

// What a release has stored must open and replay in every later one. Never record these fixtures again.
const FIXTURES = fileURLToPath(new URL("fixtures/", import.meta.url));
const FORMATS = readdirSync(FIXTURES).filter((name) => name.startsWith("format-"));

async function databaseFrom(name: string, sql: string) {
  const { database } = await openSharedStore();
  await database.run(`create database "${name}"`);
  await database.close();
  const url = database.url.replace(/\/\w+(\?|$)/, `/${name}$1`);
  const client = new pg.Client({ connectionString: url });
  await client.connect();
  await client.query(sql).finally(() => client.end());
  return { databaseUrl: url, blobDirectory: scratch() };
}

describe.each(FORMATS)("%s", (format) => {
  const read = (name: string) => readFileSync(`${FIXTURES}${format}/${name}`, "utf8");
  const runs = JSON.parse(read("runs.json"));
  let store;
  beforeAll(async () => (store = await openStore(await databaseFrom(format, read("store.sql")))));
  afterAll(() => store.database.close());

  test("opens whole", async () => {
    expect(await describeRuns(store)).toMatchObject(runs);
    for (const { id, head } of runs) {
      const run = await findRun(store, id);
      expect(await readSteps(store, run, 0, head)).toHaveLength(head + 1);
      expect((await checkChain(store, run)).problems).toEqual([]);
    }
  });

  test("its histories replay to the hashes of its steps", async () => {
    for (const { id, head } of runs) {
      const { hashes } = await checkChain(store, await findRun(store, id));
      const reached = [];
      for (const history of await archivedHistories(store, id))
        reached.push(...(await replayHistory(store, id, await history.read())));
      expect(reached.filter(({ seq, hash }) => hashes[seq] !== hash)).toEqual([]);
      expect(Math.max(...reached.map(({ seq }) => seq))).toBe(head);
    }
  });

  test("an altered history does not replay", async () => {
    const { id } = runs.at(-1);
    await expect(replayHistory(store, id, JSON.parse(read("altered-history.json")))).rejects.toThrow(/nondeterminism/i);
  });
});

test("SCHEMA_VERSION counts the migrations", () => {
  expect(readdirSync(fileURLToPath(new URL("../store/migrations", import.meta.url)))).toHaveLength(SCHEMA_VERSION);
});

test("a store that is newer than the program is refused", async () => {
  const sql = "create schema drover; create table drover.migrations as select generate_series(1, 1000)";
  await expect(openStore(await databaseFrom("newer", sql))).rejects.toThrow(/Upgrade Drover/);
});
