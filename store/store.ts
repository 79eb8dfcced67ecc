import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { RefusedError } from "../core/errors.ts";
import { Blobs } from "./blobs/blobs.ts";
import { Trees } from "./blobs/trees.ts";
import { Database } from "./database.ts";
import { DirectoryObjects } from "./objects/objects.ts";
import { S3Objects } from "./objects/s3.ts";
import type { Settings } from "./settings/settings.ts";

/** Everything durable but Temporal's history. Clients and workers each open their own. */
export interface Store {
  id: string;
  /** Where this process starts workflows, or polls for them. */
  taskQueue: string;
  database: Database;
  blobs: Blobs;
  trees: Trees;
}

type StoreSettings = Pick<Settings, "blobDirectory" | "bucket" | "taskQueue">;

export async function openStore(location: StoreSettings & { databaseUrl: string }): Promise<Store> {
  const database = await Database.open(location.databaseUrl);
  try {
    const Row = z.object({ id: z.string(), is_restoring: z.boolean() });
    const [row] = await database.rows(Row, "select id, is_restoring from drover.store");
    if (row === undefined) throw new Error("The store has lost its id.");
    if (row.is_restoring)
      throw new RefusedError("This store is only partly restored. Run `drover restore` to its end.");
    return await storeOn(database, { ...location, id: row.id });
  } catch (error) {
    await database.close();
    throw error;
  }
}

export async function storeOn(database: Database, location: StoreSettings & { id: string }): Promise<Store> {
  const { id, blobDirectory, bucket, taskQueue = `drover-${id}` } = location;
  await mkdir(blobDirectory, { recursive: true, mode: 0o700 });
  // Each store has a folder of its own, or one's garbage collection would take the files of another.
  const objects = bucket ? new S3Objects(bucket, id) : new DirectoryObjects(join(blobDirectory, id));
  const blobs = new Blobs(database, objects, blobDirectory);
  return { id, taskQueue, database, blobs, trees: new Trees(blobs) };
}
