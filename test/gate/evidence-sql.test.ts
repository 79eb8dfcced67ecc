import { randomBytes } from "node:crypto";
import pg from "pg";
import { asFailure, sandboxInstruments } from "../../activities/gate/instruments/index.ts";
import { obtainProgram, postgresSpec } from "../../client/stack/programs/find.ts";
import { sqlCheck } from "../../core/gate/checks/sql.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { bash, finish, giveUp, plan, prove, useDrover, write } from "../support/drover.ts";
import { openSharedStore, sharedEnv } from "../support/shared-stack.ts";

const PASSWORD = `password-${randomBytes(8).toString("hex")}`;
const env = {};
const { play } = useDrover(env);
const databases = { shop: { env: "SHOP_URL" } };
let store, admin;

/** The application's database shares a server with the test stack's store. */
const urlOf = (role, database = "shop") =>
  store.database.url.replace("drover@", `${role}:${PASSWORD}@`).replace("/postgres?", `/${database}?`);

beforeAll(async () => {
  store = await openSharedStore();
  await store.database.run("create database shop");
  admin = new pg.Client(urlOf("drover"));
  await admin.connect();
  await admin.query(`
    create table orders (id bigserial, item text, price numeric, paid boolean, day date, extra jsonb);
    insert into orders (item, price, paid, day, extra)
      values ('tea', 2.50, true, '2020-01-02', '{"a": [1]}'), ('jam', 100, false, null, null);
    create role clerk login; grant all on orders, orders_id_seq to clerk;
    create role auditor login in role pg_read_all_data;
    create role deputy login noinherit in role drover`);
  env.SHOP_URL = urlOf("clerk");
});

afterAll(async () => {
  await admin.end();
  await store.database.run("drop database shop with (force)");
  await store.database.close();
});

async function ask(query, rows, { url = urlOf("clerk"), isOwners = false, timeout = "30s" } = {}) {
  const check = { type: "sql", database: "shop", query, rows, timeout };
  const instruments = sandboxInstruments(undefined, {
    task: { databases },
    isOwners,
    batch: store.blobs.batch(),
    signal: new AbortController().signal,
    secrets: { SHOP_URL: url },
  });
  const { passed, actual } = await sqlCheck.type.observe(check, instruments).catch(asFailure);
  return `${passed ? "passed" : "failed"}: ${actual}`;
}

const TEA = { id: 1, item: "tea", price: 2.5, paid: true, day: "2020-01-02", extra: { a: [1] } };
const JAM = { id: 2, item: "jam", price: 100, paid: false, day: null, extra: null };

test.each([
  ["select * from orders; -- all", 2, "passed: 2 rows"],
  ["select * from orders", 0, "failed: 2 rows"],
  ["select * from orders order by id", [JAM, TEA], "passed: 2 rows"],
  ["select 1 as n from orders", [{ n: 1 }], 'failed: 2 rows, with the unexpected {"n":1}'],
  ["select 9007199254740993 as n", [{ n: "9007199254740993" }], "passed: 1 row"],
  ["select 9007199254740993 as n", [{ n: 9007199254740992 }], /^failed: 1 row, without/],
  ["select generate_series(1, 1000000000)", 1, "failed: more than 10,000 rows"],
  ["select repeat('x', 1000000) from generate_series(1, 20)", 20, "failed: the rows are over 16 MiB"],
])("%s, expecting %j", async (query, rows, outcome) => {
  expect(await ask(query, rows)).toMatch(outcome);
});

test.each([
  ["delete from orders", /single SELECT/],
  ["select 1; commit; delete from orders", /multiple commands/],
  ["with gone as (delete from orders returning *) select * from gone", /data-modifying/],
  ["select nextval('orders_id_seq')", /read-only/],
  ["select set_config('transaction_read_only', 'off', true)", /read-write mode/],
])("%s changes nothing", async (query, problem) => {
  expect(await ask(query, 1)).toMatch(problem);
  expect((await admin.query("select from orders")).rowCount).toBe(2);
});

test("a query that hangs times out", async () => {
  expect(await ask("select pg_sleep(600)", 1, { timeout: "300ms" })).toMatch(/^failed: .*time(d )?out/);
});

test.each(["drover", "auditor", "deputy"])("the powerful role %s runs only the owner's queries", async (role) => {
  expect(await ask("select 1", 1, { url: urlOf(role) })).toMatch(/^failed: .*only the owner's own queries/);
  expect(await ask("select 1", 1, { url: urlOf(role), isOwners: true })).toBe("passed: 1 row");
});

test("Drover's own database is refused, even to the owner", async () => {
  expect(await ask("select 1", 1, { url: store.database.url, isOwners: true })).toMatch("Drover's own database");
});

test("a failure to connect quotes nothing of the URL", async () => {
  const urls = [urlOf("stranger"), urlOf("clerk", "absent"), `postgres://clerk:${PASSWORD}@[/shop`, PASSWORD];
  expect(await Promise.all(urls.map((url) => ask("select 1", 1, { url })))).toEqual([
    "failed: could not connect to the database: the role does not exist or may not connect",
    "failed: could not connect to the database: the database does not exist",
    "failed: could not connect to the database: check its settings ERR_INVALID_URL",
    "failed: the owner's variable SHOP_URL is not a postgres:// URL",
  ]);
});

test("a run reads an outside database, and never learns its password", async () => {
  const { run, steps, results } = await play({
    databases,
    turns: [
      [bash("env"), plan({ type: "sql", database: "shop", query: "select item from orders where paid", rows: 0 })],
      giveUp,
    ],
  });
  expect(results[1].text).toContain("fails (1 row)");
  expect(JSON.stringify([steps, await run.evidence(), atob(JSON.parse(await run.receipt()).payload)])).not.toContain(
    PASSWORD,
  );
});

test("a database may be one of the task's services", async () => {
  const { bin } = await obtainProgram(postgresSpec(readSettings(sharedEnv)), {});
  const start = [
    `'${bin}/initdb' -D /tmp/data -U postgres --no-sync --locale=C >/dev/null`,
    `'${bin}/postgres' --single -F -D /tmp/data postgres <schema.sql`,
    `exec '${bin}/postgres' -F -D /tmp/data -k /tmp`,
  ];
  const { info } = await play({
    files: { "schema.sql": "create table users (name text);\n" },
    services: [{ name: "db", command: start.join(" && "), port: 5432, ready: `'${bin}/pg_isready' -h localhost` }],
    databases: { app: { service: "db" } },
    checks: [{ type: "sql", database: "app", query: "select * from users", rows: [{ name: "root" }] }],
    turns: [
      plan({ type: "file", path: "schema.sql", changed: true }),
      [write("schema.sql", "create table users as select 'root' as name;\n"), prove],
      finish(),
    ],
  });
  expect(info.verdict.checks[0]).toMatchObject({ status: "VERIFIED", actual: "1 row", atStart: "failed" });
});
