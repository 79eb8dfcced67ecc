import { existsSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { errorCode } from "../../core/errors.ts";
import { directoryId } from "./home.ts";
import { type ProcessId, isAlive, thisProcess } from "./processes.ts";

export interface Lock {
  /** False once someone has deleted it, or the directory around it. */
  isHeld(): boolean;
  release(): void;
}

/**
 * A lock is a directory with one entry, named after its holder. `rename` replaces an empty directory but not a full
 * one, so one contender wins; and clearing a dead holder's entry by name can never remove a live successor's.
 */
export function tryLock(path: string): Lock | undefined {
  for (const entry of entries(path)) {
    if (liveHolder(path, entry)) return undefined;
    rmSync(join(path, entry), { force: true });
  }
  const { pid, birth } = thisProcess();
  const entry = [directoryId(dirname(path)), pid, birth].join("_");
  const draft = mkdtempSync(`${path}-`);
  try {
    writeFileSync(join(draft, entry), "");
    renameSync(draft, path);
  } catch (error) {
    rmSync(draft, { recursive: true, force: true });
    if (errorCode(error) === "ENOTEMPTY" || errorCode(error) === "EEXIST") return undefined;
    throw error;
  }
  return { isHeld: () => existsSync(join(path, entry)), release: () => rmSync(join(path, entry), { force: true }) };
}

export function lockHolder(path: string): ProcessId | undefined {
  return entries(path).flatMap((entry) => liveHolder(path, entry) ?? [])[0];
}

function liveHolder(path: string, entry: string): ProcessId | undefined {
  const [directory, pid, birth = ""] = entry.split("_");
  const holder = { pid: Number(pid), birth };
  return directory === directoryId(dirname(path)) && isAlive(holder) ? holder : undefined;
}

function entries(path: string): string[] {
  return existsSync(path) ? readdirSync(path) : [];
}
