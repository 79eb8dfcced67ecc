import { chmod, mkdir, readdir, rename, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { z } from "zod";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { namesIn, neededObjects } from "../../store/blobs/inventory.ts";
import { SCHEMA_VERSION } from "../../store/database.ts";
import { withMaintenanceLock } from "../../store/gc/barrier.ts";
import { copyObjects } from "../../store/gc/copy-objects.ts";
import { DirectoryObjects, MissingObjectError, syncPath } from "../../store/objects/objects.ts";
import type { ClientContext } from "../context.ts";
import { readJson } from "../files.ts";
import { writeDump } from "./dump.ts";
import { backupLayout, Manifest } from "./layout.ts";

export interface BackupInfo {
  directory: string;
  takenAt: string;
}

const OWN_NAMES = /^(backup\.json|rows\.jsonl\.gz|store\.dump|objects|partial-.*|lost\+found)$/;

/**
 * The rows first, and then the objects: each is stored before the row that names it, and no collection runs meanwhile.
 * An earlier backup in the directory stays whole until the new one is.
 */
export async function backUp({ store }: ClientContext, target: string): Promise<BackupInfo> {
  const directory = resolve(target);
  const paths = backupLayout(directory);
  const { database } = store;
  return withMaintenanceLock(database.url, async () => {
    await prepare(directory, store.id);
    const Now = z.object({ generation: z.number(), now: z.date() });
    const { generation, now } = Now.parse((await database.rows(Now, "select generation, now() from drover.store"))[0]);
    const manifest: Manifest = { format: SCHEMA_VERSION, storeId: store.id, generation, takenAt: now.toISOString() };
    const drafts = { dump: join(directory, "partial-dump"), manifest: join(directory, "partial-manifest") };
    const needed = await database.transaction(async (queries) => {
      await queries.run("set transaction isolation level repeatable read, read only");
      const names = await neededObjects(queries);
      await writeDump(queries, drafts.dump);
      return names;
    });
    await syncPath(drafts.dump);
    const copies = new DirectoryObjects(paths.objects);
    const names = await copyObjects({ from: store.blobs.objects, to: copies, staging: directory });
    const lost = needed.find((name) => !names.has(name));
    if (lost !== undefined) throw new MissingObjectError(store.blobs.objects, lost);
    await writeFile(drafts.manifest, `${JSON.stringify(manifest, null, 2)}\n`, { flush: true });
    await rename(drafts.dump, paths.rows);
    await rename(drafts.manifest, paths.manifest);
    await syncPath(directory);

    await rm(paths.pgDump, { force: true });
    for (const name of await namesIn(copies)) if (!names.has(name)) await copies.remove(name);
    return { directory, takenAt: manifest.takenAt };
  });
}

async function prepare(directory: string, storeId: string): Promise<void> {
  const names = await mkdir(directory, { recursive: true, mode: 0o700 })
    .then(() => readdir(directory))
    .catch((cause: unknown) => {
      throw new UsageError(`Cannot write a backup to ${directory} (${errorMessage(cause)}). Name another directory.`);
    });
  const earlier = readJson(backupLayout(directory).manifest, Manifest);
  const isUnfinished = names.includes("partial-dump") || !names.includes("objects");
  if (!names.every((name) => OWN_NAMES.test(name)) || (earlier ? earlier.storeId !== storeId : !isUnfinished))
    throw new UsageError(`${directory} holds something other than a backup of this store. Name a new directory.`);
  await chmod(directory, 0o700);
  for (const name of names.filter((each) => each.startsWith("partial-") && each !== "partial-dump"))
    await rm(join(directory, name));
}
