import { z } from "zod";
import { UsageError } from "../core/errors.ts";
import type { Hash } from "../core/json.ts";
import { Task } from "../core/task/task.ts";
import { oneLine } from "../core/text.ts";
import type { Store } from "./store.ts";

// A run keeps the code that it began with, so editing a task's file never breaks a replay.

export async function saveProgram(store: Store, source: string): Promise<Hash> {
  const batch = store.blobs.batch();
  const hash = await batch.put(Buffer.from(source));
  await batch.flush();
  await store.database.run("insert into drover.programs values ($1) on conflict do nothing", [hash]);
  return hash;
}

/** Undefined for any other blob, such as a file that an agent wrote. */
export async function readProgram(store: Store, hash: Hash): Promise<Buffer | undefined> {
  const isProgram = (await store.database.run("select from drover.programs where hash = $1", [hash])) > 0;
  return isProgram ? store.blobs.read(hash) : undefined;
}

export async function nameTask(store: Store, name: string, task: Task): Promise<void> {
  const sql = "insert into drover.named_tasks values ($1, $2) on conflict (name) do update set task = $2";
  await store.database.run(sql, [name, await store.blobs.saveJson(task)]);
}

export async function namedTask(store: Store, name: string): Promise<Task> {
  const rows = await store.database.rows(
    z.object({ name: z.string(), task: z.string() }),
    "select * from drover.named_tasks order by name",
  );
  const found = rows.find((row) => row.name === name);
  if (found) return store.blobs.readJson(found.task, Task);
  const known = rows.length > 0 ? ` Workers have registered: ${rows.map((row) => row.name).join(", ")}.` : "";
  throw new UsageError(`There is no task file "${oneLine(name)}", and no task of that name.${known}`);
}
