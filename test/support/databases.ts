import { randomBytes } from "node:crypto";
import { openSharedStore } from "./shared-stack.ts";

/** The URL of an empty database on the shared stack's Postgres. An ordinary user is bound by row-level security. */
export async function newDatabase({ isOrdinary = false } = {}) {
  const name = `test_${randomBytes(6).toString("hex")}`;
  const { database } = await openSharedStore();
  const user = isOrdinary ? name : "drover";
  if (isOrdinary) await database.run(`create role ${user} login`);
  await database.run(`create database ${name} owner ${user}`);
  await database.close();
  return database.url.replace("drover@", `${user}@`).replace(/\/\w+\?/, `/${name}?`);
}
