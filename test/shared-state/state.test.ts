import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { z } from "zod";
import { privacyOf } from "../../core/run/privacy.ts";
import { clip, oneLine } from "../../core/text.ts";
import { Database } from "../../store/database.ts";
import { appendEntries, findSnapshot, liveView, storeDefinition } from "../../store/shared-state/log.ts";
import { cli, cliJson, useDrover } from "../support/drover.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";
import { logOf } from "./support.ts";

const { drover } = useDrover();
let store;
beforeAll(async () => (store = await openSharedStore()));
afterAll(() => store.database.close());

const FIELDS = {
  note: { write: ["clerk"] },
  count: { schema: z.int().max(100), write: ["clerk"] },
  items: { schema: z.array(z.string()), write: ["clerk"] },
  status: { write: ["clerk"], transitions: { open: ["approved"], approved: ["done"] } },
  salary: { read: ["payroll"], write: ["clerk"] },
  offer: { ttl: "1ms" },
  card: { sensitive: true },
};

async function newScope(scope = randomUUID(), tenant = "acme") {
  const as = async (role) => (await drover()).state(scope, { tenant, as: role });
  const [owner, clerk] = [await as(undefined), await as("clerk")];
  await owner.define({ fields: FIELDS });
  return { scope, owner, clerk, as };
}

test.each([
  ["unknown_field", "nots", 1, 'Did you mean "note"?'],
  ["invalid", "count", "one", "must be integer"],
  ["forbidden", "card", "x", "Who may: only the owner"],
  ["too_large", "note", "x".repeat(70_000), "larger than 64 KiB"],
  ["transition", "status", "done", 'cannot start as "done". Allowed: "open"'],
])("a refusal as %s changes nothing, also beside a good change, and is logged", async (reason, key, value, message) => {
  const { clerk } = await newScope();
  const write = clerk.update([
    { key: "items", op: "append", value: "a" },
    { key, op: "set", value },
  ]);
  await expect(write).rejects.toMatchObject({ reason, message: expect.stringContaining(message) });
  expect(await clerk.get("items")).toEqual({ value: null, version: 0, absent: "unset" });
  expect((await logOf(clerk)).slice(1)).toMatchObject([{ key, refusal: reason, role: "clerk", version: null }]);
});

test("a zod schema with a refinement is refused, since nothing would enforce it", async () => {
  const { owner } = await newScope();
  const schema = z.object({ seats: z.array(z.int().refine((seat) => seat !== 13)) });
  await expect(owner.define({ fields: { order: { schema } } })).rejects.toThrow(/refinement.*Use min, max/);
});

test("any JSON is kept exactly, and any version can be read", async () => {
  const { clerk, owner } = await newScope();
  const values = ["a\0b", "\ud800", { z: 1, a: "'; --" }, null, "sealed:0"];
  for (const value of values) await clerk.set("note", value);
  for (const [index, value] of values.entries())
    expect(JSON.stringify(await owner.get("note", { version: index + 1 }))).toBe(
      JSON.stringify({ value, version: index + 1 }),
    );
  await expect(clerk.get("note", { version: 9 })).rejects.toThrow("it is at version 5");
  await owner.set("offer", 1);
  await sleep(3);
  expect(await owner.get("offer")).toEqual({ value: null, version: 1, absent: "expired" });
});

test("a role that may not read a field learns its value nowhere", async () => {
  const { clerk, owner } = await newScope();
  await owner.set("salary", 98765);
  await expect(clerk.get("salary")).rejects.toMatchObject({ reason: "forbidden" });
  const conflict = await clerk.set("salary", 1, { ifVersion: 0 }).catch((error) => error);
  const answers = [conflict.message, conflict.current, await clerk.increment("salary", 0), await logOf(clerk)];
  expect(JSON.stringify(answers)).not.toContain("98765");
  expect(answers[2]).toEqual({ value: null, version: 2, absent: "hidden" });
  await expect(clerk.define({ fields: {} })).rejects.toThrow("Only the owner");
  expect((await logOf(owner)).at(-1)).toMatchObject({ operation: "define", role: "clerk", refusal: "forbidden" });
});

test("a secret is masked as a number, as a key, under any name and where a text was cut, and hashes are not", () => {
  const address = "12 Quince Lane,\nUpper Medlar";
  const seal = { keyId: "", fields: [], texts: [address, "4321", "diabetes"] };
  const tree = "4321".padEnd(64, "0");
  const step = {
    tree,
    intent: { args: { pin: 4321, type: "diabetes", diabetes: true } },
    texts: [oneLine(`To ${address}`), oneLine(`To ${address}`, 25), clip(address, 20)],
  };
  expect(privacyOf({ seal }).mask(step)).toEqual({
    tree,
    intent: { args: { pin: "[sensitive]", type: "[sensitive]", "[sensitive]": true } },
    texts: ["To [sensitive]", "To [sensitive]…", "[sensitive]\n[8 characters left out]\n[sensitive]"],
  });
});

test("a repeat gets the first answer, and its key cannot be used for another value", async () => {
  const { as, clerk } = await newScope();
  const racing = await Promise.all(
    [1, 2, 3, 4].map(async () => (await as("clerk")).increment("count", 5, { idempotencyKey: "k" })),
  );
  await clerk.increment("count");
  expect([...racing, await clerk.increment("count", 5, { idempotencyKey: "k" })]).toEqual(
    Array(5).fill({ value: 5, version: 1 }),
  );
  await expect(clerk.increment("count", 6, { idempotencyKey: "k" })).rejects.toMatchObject({ reason: "key_reused" });
  expect(await clerk.get("count")).toEqual({ value: 6, version: 2 });
});

test("a new definition binds at once, and cannot make a written field sensitive", async () => {
  const { clerk, owner } = await newScope();
  await clerk.set("note", 1);
  await owner.define({ fields: { note: {} } });
  await expect(clerk.set("note", 2)).rejects.toMatchObject({ reason: "forbidden" });
  await expect(owner.define({ fields: { note: { sensitive: true } } })).rejects.toThrow("cannot change");
  await expect(owner.define({ fields: { note: { schema: { typ: "string" } } } })).rejects.toThrow(
    "not a valid JSON Schema",
  );
});

test("with the application's filter removed, Postgres still gives only one tenant's rows", async () => {
  const scope = randomUUID();
  for (const tenant of ["acme", "globex"]) await (await newScope(scope, tenant)).owner.set("note", `of ${tenant}`);
  const client = new pg.Client({ connectionString: store.database.url });
  await client.connect();
  try {
    const source = (await client.query("select pg_get_functiondef('drover.state_entries'::regproc) as text")).rows[0]
      .text;
    const unfiltered = source.replace("tenant = t and scope = s and ", "");
    expect(unfiltered).not.toBe(source);
    await client.query(`begin; ${unfiltered}`);
    const { rows } = await client.query("select drover.state_entries('acme', $1, 0, null, null, 1000) as entry", [
      scope,
    ]);
    expect(rows.map(({ entry }) => [entry.tenant, entry.scope, entry.value])).toEqual([
      ["acme", scope, null],
      ["acme", scope, '"of acme"'],
    ]);
    // The same query as the superuser, to show that there was something to leak.
    expect((await client.query("select from drover.state_log where scope = $1", [scope])).rowCount).toBe(4);
    await client.query("rollback");
    for (const sql of [
      "update drover.state_log set value = '1'",
      "delete from drover.state_log",
      "truncate drover.state_log",
    ])
      await expect(client.query(sql)).rejects.toThrow("append-only");
  } finally {
    await client.end();
  }
});

test("on a database whose user is no superuser and cannot make roles, that user is bound itself", async () => {
  const name = `plain_${Date.now()}`;
  await store.database.run(`create role ${name} login`);
  await store.database.run(`create database ${name} owner ${name}`);
  const url = store.database.url.replace("drover@", `${name}@`).replace("/postgres?", `/${name}?`);
  const database = await Database.open(url);
  try {
    const view = liveView({ tenant: "acme", scope: "one" });
    await storeDefinition(database, view, { revision: 0, definition: { fields: {} }, keyId: null });
    await appendEntries(database, view, { revision: 1, entries: [{ actor: "test", role: null, operation: "define" }] });
    expect(await findSnapshot(database, view)).toMatchObject({ position: 1 });
    expect(await database.run("select from drover.state_log")).toBe(0);
  } finally {
    await database.close();
    await store.database.run(`drop database ${name} with (force)`);
    await store.database.run(`drop role ${name}`);
  }
});

test("the command line", async () => {
  const scope = randomUUID();
  const file = join(scratch({ "s.yaml": "fields:\n  n: { schema: { type: integer }, write: [clerk] }" }), "s.yaml");
  expect((await cli(["state", "define", scope, file])).stdout).toBe(`${scope} has 1 field.`);
  expect(await cliJson(["state", "set", scope, "n", "-4", "--as", "clerk"])).toEqual({ value: -4, version: 1 });
  const [conflict, otherTenant] = await Promise.all([
    cli(["state", "set", scope, "n", "5", "--if-version", "0", "--json"]),
    cli(["state", "get", scope, "n", "--tenant", "other"]),
  ]);
  expect([conflict.exitCode, JSON.parse(conflict.stdout)]).toMatchObject([
    1,
    { reason: "conflict", value: -4, version: 1 },
  ]);
  expect(otherTenant).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("There is no scope") });
  expect((await cli(["state", "log", scope])).stdout).toMatch(/clerk .* set n 0 → 1 {2}-4\n.*refused: conflict/);
});
