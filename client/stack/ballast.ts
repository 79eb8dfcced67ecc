import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, rmSync, statSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { freeBytes, MIN_FREE_BYTES, RESERVE_BYTES } from "../../store/disk.ts";
import { layout } from "./home.ts";

// Postgres needs room to recover and to delete rows, and any program can fill its disk. So a file holds some room back.
// Only `gc` lets go of it: at any other time, whatever has filled the disk would take that too.

const BALLAST_BYTES = MIN_FREE_BYTES;
const BLOCK_BYTES = 1024 * 1024;

function ballastPath(home: string): string {
  return join(layout(home).stack, "ballast");
}

/** Makes it, if the home has a Postgres and the disk can spare the room. The stack does without it otherwise. */
export async function keepBallast(home: string): Promise<void> {
  const path = ballastPath(home);
  if (!existsSync(layout(home).postgres) || statSync(path, { throwIfNoEntry: false })?.size === BALLAST_BYTES) return;
  if (freeBytes(home) < BALLAST_BYTES + RESERVE_BYTES) return;
  await promisify(execFile)("fallocate", ["-l", String(BALLAST_BYTES), path])
    .catch(() => writeOut(path))
    .catch(() => rmSync(path, { force: true }));
}

/** Not zeros, which some file systems do not store. */
async function writeOut(path: string): Promise<void> {
  await using file = await open(path, "w", 0o600);
  const block = randomBytes(BLOCK_BYTES);
  for (let size = 0; size < BALLAST_BYTES; size += BLOCK_BYTES) await file.writeFile(block);
}

export function dropBallastIfTight(home: string): void {
  if (existsSync(ballastPath(home)) && freeBytes(home) < RESERVE_BYTES) rmSync(ballastPath(home), { force: true });
}
