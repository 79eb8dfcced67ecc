import { join } from "node:path";
import { jest } from "@jest/globals";
import { z } from "zod";
import { loadDump, readDump, writeDump } from "../../client/backup/dump.ts";
import { Connection } from "../../store/connection.ts";
import { Database } from "../../store/database.ts";
import { Disks } from "../../store/disk.ts";
import { compact } from "../../store/gc/compact.ts";
import { newDatabase } from "../support/databases.ts";
import { scratch } from "../support/shared-stack.ts";

const [source, target] = await Promise.all(
  [false, true].map(async (isOrdinary) => Database.open(await newDatabase({ isOrdinary }))),
);
afterAll(() => Promise.all([source.close(), target.close()]));

test("a dump loads whole though a fork comes pages before its root, from a server that rounds numbers", async () => {
  await source.run(
    `insert into drover.runs (id, name, spec, root_id, is_subtask, head, status)
     values ('fork', repeat('long', 1100000), '', 'root', false, 0, ''), ('root', '', '', 'root', false, 0, '')`,
  );
  await source.run("insert into drover.spending (budget_id, run_id, root_id, cost) values ('', '', 'root', $1)", [
    0.1 + 0.2,
  ]);
  const path = join(scratch(), "dump");
  await source.transaction(async (queries) => {
    await queries.run("set local extra_float_digits = 0");
    await writeDump(queries, path);
  });
  await target.transaction((queries) => loadDump(queries, readDump(path)));
  expect(await target.column(z.string(), "select id from drover.runs")).toEqual(["fork", "root"]);
  expect(await target.column(z.number(), "select cost from drover.spending")).toEqual([0.1 + 0.2]);
  expect(await target.run("select from pg_constraint where condeferrable")).toBe(0);
});

test("a disk that fills during a rewrite fails no gc, which says what Postgres holds", async () => {
  await source.run(
    `insert into drover.blobs (hash, size, content)
     select n, 100000, repeat('x', 100000)::bytea from generate_series(1, 100) as n`,
  );
  await source.run("delete from drover.blobs where size = 100000 and hash <> '100'");
  const query = jest.spyOn(Connection.prototype, "query").mockImplementation(function (...args) {
    if (args[0] === "vacuum full drover.blobs") throw Object.assign(new Error("no space"), { code: "53100" });
    return Object.getPrototypeOf(Connection.prototype).query.apply(this, args);
  });
  const store = { database: source, blobs: { disks: new Disks(scratch(), scratch()) } };
  expect(await compact(store).finally(() => query.mockRestore())).toBeGreaterThan(8e6);
  expect(await compact(store)).toBe(0);
});
