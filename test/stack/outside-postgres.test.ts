import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { TLSSocket } from "node:tls";
import { execa } from "execa";
import pg from "pg";
import { z } from "zod";
import { checkExternalPostgres } from "../../client/stack/external.ts";
import { Database } from "../../store/database.ts";
import { newDatabase } from "../support/databases.ts";
import { listen } from "../support/network.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

test("sslmode means what it does to psql, before a server with an authority of its own", async () => {
  const { database } = await openSharedStore();
  await database.close();
  const cwd = scratch();
  await execa({ cwd })`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=db
    -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert`;
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(cwd, name)));
  const { host } = await listen(
    createServer((plain) =>
      plain.once("data", () => {
        plain.write("S");
        const near = new TLSSocket(plain, { isServer: true, key, cert });
        const far = connect(`${new pg.Client(database.url).host}/.s.PGSQL.5432`).on("error", () => {});
        near.on("error", () => {}).on("close", () => far.destroy());
        near.pipe(far).pipe(near);
      }),
    ),
  );
  const check = (query: string) => checkExternalPostgres(`postgres://drover@${host}/postgres?${query}`);
  for (const query of ["sslmode=require", "sslmode=no-verify", `sslmode=verify-full&sslrootcert=${cwd}/cert`])
    expect(await check(query)).toBe(`database postgres at ${host}`);
  for (const query of ["sslmode=verify-full", "sslmode=verify-ca", "sslrootcert=system", "ssl=true"])
    await expect(check(query)).rejects.toThrow("Add sslrootcert=FILE to the URL");
});

test("a user who bypasses row-level security and is no superuser, as Supabase's, gets the role for shared state", async () => {
  const url = await newDatabase({ isOrdinary: true });
  const { database: admin } = await openSharedStore();
  const { user } = new pg.Client(url);
  await admin.run(`alter role ${user} bypassrls createrole`);
  // From Postgres 16 on, only a role's maker may hand it out, and here that is another user.
  await admin.run(`grant drover_state to ${user} with admin option`).finally(() => admin.close());
  const database = await Database.open(url);
  const defined = database.column(z.boolean(), "select drover.state_define('t', 's', 0, '{}', null)");
  expect(await defined.finally(() => database.close())).toEqual([true]);
});
