import { execFileSync } from "node:child_process";
import {
  closeSync,
  constants,
  existsSync,
  lstatSync,
  mkdtempSync,
  openSync,
  readdirSync,
  renameSync,
  rmSync,
} from "node:fs";
import { join } from "node:path";
import { errorCode, RefusedError, unlessCode } from "../../core/errors.ts";
import { layout } from "./home.ts";
import { isAlive, type ProcessId, thisProcess } from "./processes.ts";

export interface Lock extends Disposable {
  /** False once someone has deleted it, or the directory around it. */
  isHeld(): boolean;
}

/**
 * A lock is a directory with one entry, named after its holder. `rename` replaces an empty directory but not a full
 * one, so one contender wins; and clearing a dead holder's entry by name can never remove a live successor's.
 *
 * The entry is a FIFO that the holder keeps open. So the kernel says whether it lives, even to another container.
 */
export function tryLock(path: string): Lock | undefined {
  for (const entry of entries(path)) {
    if (hasReader(join(path, entry))) return undefined;
    rmSync(join(path, entry), { force: true });
  }
  const { pid, birth } = thisProcess();
  const entry = `${pid}_${birth}`;
  const draft = mkdtempSync(`${path}-`);
  let reader: number | undefined;
  try {
    execFileSync("mkfifo", [join(draft, entry)], { env: { PATH: `/usr/bin:/bin:${process.env.PATH}` }, stdio: "pipe" });
    reader = openSync(join(draft, entry), constants.O_RDONLY | constants.O_NONBLOCK);
    renameSync(draft, path);
    return held(join(path, entry), reader);
  } catch (error) {
    if (reader !== undefined) closeSync(reader);
    rmSync(draft, { recursive: true, force: true });
    if (errorCode(error) === "ENOTEMPTY" || errorCode(error) === "EEXIST") return undefined;
    throw error;
  }
}

function held(fifo: string, reader: number): Lock {
  return {
    isHeld: () => existsSync(fifo),
    [Symbol.dispose]() {
      rmSync(fifo, { force: true });
      closeSync(reader);
    },
  };
}

function hasReader(fifo: string): boolean {
  // Some tools copy a FIFO as an empty file, which would always open.
  if (!lstatSync(fifo, { throwIfNoEntry: false })?.isFIFO()) return false;
  const writer = unlessCode(["ENXIO", "ENOENT"], () => openSync(fifo, constants.O_WRONLY | constants.O_NONBLOCK));
  if (writer !== undefined) closeSync(writer);
  return writer !== undefined;
}

function entries(path: string): string[] {
  return existsSync(path) ? readdirSync(path) : [];
}

/** The process that runs a home's stack. One that cannot be seen is refused: its servers would pass for dead. */
export function stackOwner(home: string): ProcessId | undefined {
  const { lock } = layout(home);
  for (const entry of entries(lock)) {
    const [pid, birth = ""] = entry.split("_");
    const holder = { pid: Number(pid), birth };
    // In this order, one that dies between the two looks is not taken for unseen.
    const isSeen = isAlive(holder);
    if (!hasReader(join(lock, entry))) continue;
    if (isSeen) return holder;
    throw runningUnseen(`The stack in ${home}`);
  }
  return undefined;
}

export function runningUnseen(subject: string): RefusedError {
  return new RefusedError(
    `${subject} is running in another container, or outside this one. ` +
      "Use Drover there, or set DROVER_HOME to another directory.",
  );
}
