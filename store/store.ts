import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { RefusedError } from "../core/errors.ts";
import { Blobs } from "./blobs/blobs.ts";
import { bindLocation, type Candidate, LOCATION_COLUMNS, LocationRow } from "./blobs/location.ts";
import { Trees } from "./blobs/trees.ts";
import { parametersOf } from "./database-url.ts";
import { Database } from "./database.ts";
import { Disks, folderId } from "./disk.ts";
import { DirectoryObjects } from "./objects/objects.ts";
import { S3Objects } from "./objects/s3.ts";
import { bucketUrl, type Settings } from "./settings/settings.ts";

/** Everything durable but Temporal's history. Clients and workers each open their own. */
export interface Store {
  id: string;
  /** Where this process starts workflows, or polls for them. */
  taskQueue: string;
  database: Database;
  blobs: Blobs;
  trees: Trees;
}

type StoreSettings = Pick<Settings, "blobDirectory" | "bucket" | "taskQueue"> & { home?: string };

const StoreRow = LocationRow.extend({ id: z.string(), folder: z.string(), is_restoring: z.boolean() });

export async function openStore(location: StoreSettings & { databaseUrl: string }): Promise<Store> {
  const database = await Database.open(location.databaseUrl);
  try {
    return await storeOn(database, location);
  } catch (error) {
    await database.close();
    throw error;
  }
}

export async function storeOn(
  database: Database,
  settings: StoreSettings,
  { isRestoring = false } = {},
): Promise<Store> {
  const sql = `select id, coalesce(blob_folder, id) as folder, is_restoring, ${LOCATION_COLUMNS} from drover.store`;
  const [row] = await database.rows(StoreRow, sql);
  if (row === undefined) throw new Error("The store has lost its id.");
  if (row.is_restoring && !isRestoring)
    throw new RefusedError("This store is only partly restored. Run `drover restore` to its end.");
  const { blobDirectory, bucket, taskQueue = `drover-${row.id}` } = settings;
  await mkdir(blobDirectory, { recursive: true, mode: 0o700 });
  const objects = await bindLocation(database, candidateFor(settings, row.folder), row);
  const disks = new Disks(blobDirectory, localData(database, settings), bucket !== undefined);
  const blobs = new Blobs(database, objects, blobDirectory, disks);
  return { id: row.id, taskQueue, database, blobs, trees: new Trees(blobs) };
}

/** Each store has a folder of its own, or one's garbage collection would take the files of another. */
function candidateFor({ blobDirectory, bucket }: StoreSettings, folder: string): Candidate {
  if (bucket === undefined) {
    const objects = new DirectoryObjects(join(blobDirectory, folder));
    const route = () => folderId(objects.location) ?? objects.location;
    return { objects, title: `${blobDirectory} on ${hostname()}`, route, isRemote: false };
  }
  const endpoint = bucket.variables.AWS_ENDPOINT_URL_S3 ?? bucket.variables.AWS_ENDPOINT_URL;
  return {
    objects: new S3Objects(bucket, folder),
    title: `${bucketUrl(bucket)}${endpoint === undefined ? "" : ` at ${new URL(endpoint).origin}`}`,
    route: () => `${bucketUrl(bucket)}\n${endpoint ?? ""}`,
    isRemote: true,
  };
}

/** The folder of a local stack's Postgres, which has only a socket. */
function localData({ url }: Database, { home }: StoreSettings): string | undefined {
  const isLocal = /(\/stack\/|^\/tmp\/drover-)[^/]+$/.test(parametersOf(url).get("host") ?? "");
  return [home && join(home, "postgres")].find((data) => isLocal && data && existsSync(data));
}
