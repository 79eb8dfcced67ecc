import { randomBytes } from "node:crypto";
import { openSharedStore } from "./shared-stack.ts";

/** The URL of an empty database on the shared stack's Postgres. */
export async function newDatabase() {
  const name = `test_${randomBytes(6).toString("hex")}`;
  const { database } = await openSharedStore();
  await database.run(`create database ${name}`);
  await database.close();
  return database.url.replace(/\/\w+\?/, `/${name}?`);
}
