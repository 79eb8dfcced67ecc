import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { Blobs } from "./blobs.ts";
import { Database } from "./database.ts";
import { Trees } from "./files/trees.ts";
import { BucketObjects } from "./objects/bucket.ts";
import { DirectoryObjects } from "./objects/directory.ts";
import type { Settings } from "./settings.ts";

/** Everything durable but Temporal's history. Clients and workers each open their own. */
export interface Store {
  id: string;
  /** Where this process starts workflows, or polls for them. */
  taskQueue: string;
  database: Database;
  blobs: Blobs;
  trees: Trees;
}

export type StoreLocation = Pick<Settings, "blobDirectory" | "bucket" | "taskQueue"> & { databaseUrl: string };

export async function openStore({ databaseUrl, blobDirectory, bucket, taskQueue }: StoreLocation): Promise<Store> {
  await mkdir(blobDirectory, { recursive: true, mode: 0o700 });
  const database = await Database.open(databaseUrl);
  const [row] = await database.rows(z.object({ id: z.string() }), "select id from drover.store");
  if (row === undefined) throw new Error("The store has lost its id.");
  // Each store has a folder of its own, or one's garbage collection would take the files of another.
  const objects = bucket ? new BucketObjects(bucket, row.id) : new DirectoryObjects(join(blobDirectory, row.id));
  const blobs = new Blobs(database, objects, blobDirectory);
  return { id: row.id, taskQueue: taskQueue ?? `drover-${row.id}`, database, blobs, trees: new Trees(blobs) };
}
