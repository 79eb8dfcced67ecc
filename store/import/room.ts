import { createHash } from "node:crypto";
import { lstatSync, readdirSync } from "node:fs";
import { open } from "node:fs/promises";
import { orUndefined, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, joinPath, pathBytes, toBytePath } from "../../core/tree.ts";
import { formatSize } from "../../core/units.ts";
import { INLINE_BYTES } from "../blobs/hash.ts";
import { type Disks, type Need, RESERVE_BYTES } from "../disk.ts";
import { READ_FLAGS } from "../files/held-folder.ts";
import { type ScanOptions, stampOf } from "../files/scan.ts";
import { timeSlicer } from "../files/time-slice.ts";
import type { Store } from "../store.ts";

/** Most imports store less, and are not worth a second walk. */
const UNMEASURED_BYTES = 16 * 1024 * 1024;
/** A row's header and hash, and its entries in the index, in a listing and in `drover.writes`. */
const ROW_BYTES = 500;
const HASHES_AT_ONCE = 500;

type Folder = Pick<ScanOptions, "directory" | "exclude" | "memo" | "signal">;

/**
 * For a batch's `beforeWrite`. It refuses an import that will not fit before much of it is stored, since that would
 * hold the disk until `gc` may take it.
 */
export function roomCheck(store: Store, folder: Folder): (need: Need) => Promise<void> {
  const asked = { rows: 0, files: 0 };
  let isMeasured = false;
  return async ({ rows = 0, files = 0 }) => {
    asked.rows += rows;
    asked.files += files;
    const isSmall = asked.rows + asked.files < UNMEASURED_BYTES;
    if (isMeasured || (isSmall && !store.blobs.disks.shortage(asked, RESERVE_BYTES))) return;
    isMeasured = true;
    await requireRoom(store, folder);
  };
}

async function requireRoom(store: Store, folder: Folder): Promise<void> {
  const { disks } = store.blobs;
  const most = { rows: 0, files: 0 };
  for await (const { size } of changedFiles(folder)) add(disks, most, size);
  const shortage = disks.shortage(most, RESERVE_BYTES);
  if (shortage === undefined || (await fitsByContent(store, folder))) return;
  throw new UsageError(
    `Importing ${folder.directory} takes up to ${formatSize(shortage.needed)} on the disk that holds ${shortage.path}, ` +
      `which has ${formatSize(shortage.free)} free and must keep ${formatSize(RESERVE_BYTES)}. Free some space, as ` +
      "`drover gc` does, or list large folders under `exclude` in the task file.",
  );
}

/** Slower, as it reads the files. Another clone of a project that the store has takes next to no room. */
async function fitsByContent({ blobs }: Store, folder: Folder): Promise<boolean> {
  const need = { rows: 0, files: 0 };
  const seen = new Set<Hash>();
  const page = new Map<Hash, number>();
  const fits = async () => {
    for (const hash of await blobs.missing([...page.keys()])) add(blobs.disks, need, page.get(hash) ?? 0);
    page.clear();
    return !blobs.disks.shortage(need, RESERVE_BYTES);
  };
  for await (const { path, size } of changedFiles(folder)) {
    const isLarge = size > INLINE_BYTES;
    // Even one that the store has is written out while it is hashed.
    if (isLarge && blobs.disks.shortage({ files: size }, RESERVE_BYTES)) return false;
    const hash = await hashOf(path, folder.signal).catch(() => folder.signal?.throwIfAborted());
    if (!hash || seen.has(hash)) continue;
    seen.add(hash);
    page.set(hash, size);
    if ((isLarge || page.size === HASHES_AT_ONCE) && !(await fits())) return false;
  }
  return fits();
}

function add(disks: Disks, need: Required<Need>, size: number): void {
  need.rows += ROW_BYTES + (size > INLINE_BYTES ? 0 : size);
  if (size > INLINE_BYTES) need.files = disks.hasBucket ? Math.max(need.files, size) : need.files + size;
}

/** The regular files that the import will read. */
async function* changedFiles({ directory, exclude, memo, signal }: Folder) {
  const yieldIfDue = timeSlicer(signal);
  const absolute = (path: BytePath) => pathBytes(`${toBytePath(directory)}/${path}`);
  const folders: BytePath[] = [""];
  for (const parent of folders) {
    const unchanged = new Set(memo?.get(parent)?.stamps.split("\0"));
    for (const name of orUndefined(() => readdirSync(absolute(parent), "latin1")) ?? []) {
      await yieldIfDue();
      const path = joinPath(parent, name);
      const stats = orUndefined(() => lstatSync(absolute(path), { bigint: true }));
      if (stats === undefined || (await exclude?.(path, name, stats.isDirectory()))) continue;
      if (stats.isDirectory()) folders.push(path);
      else if (stats.isFile() && !unchanged.has(`${name}/${stampOf(stats)}`))
        yield { path: absolute(path), size: Number(stats.size) };
    }
  }
}

async function hashOf(path: Buffer, signal: AbortSignal | undefined): Promise<Hash> {
  await using file = await open(path, READ_FLAGS);
  const digest = createHash("sha256");
  for await (const chunk of file.createReadStream({ autoClose: false, signal })) digest.update(chunk as Buffer);
  return digest.digest("hex");
}
