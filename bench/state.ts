import { randomUUID } from "node:crypto";
import pg from "pg";
import { type Drover, z } from "../client/index.ts";
import { ensureStack } from "../client/stack/index.ts";
import { readSettings } from "../store/settings/settings.ts";
import type { Bench } from "./bench.ts";
import { atLeast, atMost, median, type Result } from "./measure.ts";

const PAIRS = 1000;
const VERSIONS = 100_000;
const VERSIONS_PER_WRITE = 200;

/** The rate of writes against a bare transaction, and the cost of a read after a long history against a short one. */
export async function benchState({ env, drover }: Bench): Promise<Result[]> {
  const { databaseUrl } = await ensureStack(readSettings(env));
  return [await writes(drover, databaseUrl), await reads(drover)];
}

async function newCounter(drover: Drover, versions: number) {
  const scope = `bench-${randomUUID()}`;
  await (await drover.state(scope)).define({ fields: { count: { schema: z.int(), write: ["writer"] } } });
  const state = await drover.state(scope, { as: "writer" });
  for (let left = versions; left > 0; left -= VERSIONS_PER_WRITE) {
    const length = Math.min(left, VERSIONS_PER_WRITE);
    await state.update(Array.from({ length }, () => ({ key: "count", op: "increment", value: 1 })));
  }
  return state;
}

async function writes(drover: Drover, databaseUrl: string): Promise<Result> {
  const state = await newCounter(drover, 0);
  const client = new pg.Client({ connectionString: databaseUrl });
  await client.connect();
  // Ordinary tables: temporary ones are not logged, and so would not pay for a commit.
  const schema = `bench_${randomUUID().replaceAll("-", "")}`;
  try {
    await client.query(`create schema ${schema};
      create table ${schema}.value (key text primary key, value text, version integer);
      create table ${schema}.log (id bigserial primary key, key text, value text, version integer);
      insert into ${schema}.value values ('count', '0', 0)`);
    const update = `update ${schema}.value set value = $1, version = $2 + 1 where key = 'count' and version = $2`;
    const insert = `insert into ${schema}.log (key, value, version) values ('count', $1, $2)`;
    const [oursMs, bareMs] = await inTurn(
      (version) => state.set("count", version, { ifVersion: version }),
      async (version) => {
        await client.query("begin");
        await client.query({ name: "update", text: update, values: [version, version] });
        await client.query({ name: "insert", text: insert, values: [version, version] });
        await client.query("commit");
      },
    );
    return atLeast(0.5, "State writes, against a bare transaction", [1000 / oursMs, 1000 / bareMs]);
  } finally {
    await client.query(`rollback; drop schema if exists ${schema} cascade`).finally(() => client.end());
  }
}

async function reads(drover: Drover): Promise<Result> {
  const [long, short] = [await newCounter(drover, VERSIONS), await newCounter(drover, 10)];
  const [ours, baseline] = await inTurn(
    () => long.get("count"),
    () => short.get("count"),
  );
  return atMost(1.5, "A state read after 100,000 versions, against 10", [ours, baseline]);
}

type Work = (round: number) => Promise<unknown>;

/** The median milliseconds of each. They alternate, so that whatever else the machine does falls on both. */
async function inTurn(first: Work, second: Work): Promise<[number, number]> {
  const samples: [number[], number[]] = [[], []];
  for (let round = 0; round < PAIRS; round++) {
    for (const side of [0, 1] as const) {
      const began = performance.now();
      await (side === 0 ? first : second)(round);
      samples[side].push(performance.now() - began);
    }
  }
  return [median(samples[0]), median(samples[1])];
}
