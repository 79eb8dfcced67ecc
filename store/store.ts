import { mkdir } from "node:fs/promises";
import { z } from "zod";
import { Blobs } from "./blobs.ts";
import { Database } from "./database.ts";
import { Trees } from "./files/trees.ts";

/** Everything durable but Temporal's history. Clients and workers each open their own. */
export interface Store {
  id: string;
  database: Database;
  blobs: Blobs;
  trees: Trees;
}

export async function openStore(location: { databaseUrl: string; blobDirectory: string }): Promise<Store> {
  await mkdir(location.blobDirectory, { recursive: true, mode: 0o700 });
  const database = await Database.open(location.databaseUrl);
  const [row] = await database.rows(z.object({ id: z.string() }), "select id from drover.store");
  if (row === undefined) throw new Error("The store has lost its id.");
  const blobs = new Blobs(database, location.blobDirectory);
  return { id: row.id, database, blobs, trees: new Trees(blobs) };
}
