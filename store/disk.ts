import { statfsSync, statSync } from "node:fs";
import { orUndefined } from "../core/errors.ts";

const MEBIBYTE = 1024 * 1024;
/** Nothing large is written below this, so that Postgres has room to record a pause. */
export const MIN_FREE_BYTES = 128 * MEBIBYTE;
/** An import leaves this much, so that Postgres's log can grow and steps can still be taken. */
export const RESERVE_BYTES = 2 * MIN_FREE_BYTES;

/** Bytes that are to be stored, in Postgres and as objects. */
export interface Need {
  rows?: number;
  files?: number;
}

export interface Shortage {
  path: string;
  needed: number;
  free: number;
}

export function freeBytes(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}

export function requireFree(path: string, bytes: number): void {
  if (freeBytes(path) - bytes < MIN_FREE_BYTES) throw diskFull(path);
}

/** As a write to a full disk fails, but while Postgres still lives. */
function diskFull(path: string): Error {
  return Object.assign(new Error(`too little space is left for ${path}`), { code: "ENOSPC" });
}

/** Stays the same when a folder is renamed. A new folder may get an old inode, but not its time of birth as well. */
export function folderId(path: string): string | undefined {
  const stats = orUndefined(() => statSync(path, { bigint: true }));
  return stats?.isDirectory() && stats.birthtimeNs > 0n ? `${stats.ino}@${stats.birthtimeNs}` : undefined;
}

/** The disks of this machine that a store lies on. They may be one. */
export class Disks {
  constructor(
    private readonly blobDirectory: string,
    /** Only a local stack's is known. */
    readonly databaseDirectory?: string,
    /** Then a file is here only on its way, one at a time. */
    readonly hasBucket = false,
  ) {}

  /** A disk on which storing this would leave less than `reserve`. One that is not written to is not asked. */
  shortage({ rows, files }: Need, reserve: number): Shortage | undefined {
    const wanted = [
      { path: this.databaseDirectory, bytes: rows },
      { path: this.blobDirectory, bytes: files },
    ].flatMap(({ path, bytes }) => (path !== undefined && bytes ? { path, bytes, device: statSync(path).dev } : []));
    return wanted
      .map(({ path, device }) => {
        const needed = wanted.reduce((sum, each) => sum + (each.device === device ? each.bytes : 0), 0);
        return { path, needed, free: freeBytes(path) };
      })
      .find(({ needed, free }) => free - needed < reserve);
  }

  require(need: Need): void {
    const shortage = this.shortage(need, MIN_FREE_BYTES);
    if (shortage) throw diskFull(shortage.path);
  }
}
