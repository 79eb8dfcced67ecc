import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { Logger } from "pino";
import { errorCode, unlessCode } from "../../core/errors.ts";
import { toBytePath } from "../../core/tree.ts";
import { removeTree } from "../../store/files/restore.ts";

/** One worker's temporary folders, under a name that tells the next worker whether their owner is still alive. */
export class TempFolders {
  readonly directory: string;
  readonly #tidying = new Set<Promise<void>>();
  readonly #last: (() => Promise<void>)[] = [];

  constructor(
    parent: string,
    private readonly log: Logger,
  ) {
    this.directory = join(parent, `${process.pid}-${randomUUID().slice(0, 8)}`);
    mkdirSync(this.directory, { recursive: true, mode: 0o700 });
    this.discardAllIn(parent, (name) => join(parent, name) !== this.directory && !isAnotherProcess(parseInt(name, 10)));
  }

  /** A new folder, with these folders in it. */
  make(...children: string[]): string {
    const folder = join(this.directory, randomUUID());
    for (const child of ["", ...children]) mkdirSync(join(folder, child), 0o700);
    return folder;
  }

  /** Removes a folder in the background: no step should wait for that, or fail by it. */
  discard(path: string): void {
    this.inBackground(setImmediate().then(() => removeTree(toBytePath(path))));
  }

  /** For other tidying of that kind, such as closing a mount. */
  inBackground(tidying: Promise<void>): void {
    const done = tidying
      .catch((error: unknown) => this.log.warn({ err: error }, "could not tidy up"))
      .finally(() => this.#tidying.delete(done));
    this.#tidying.add(done);
  }

  /** For tidying that must wait until all the rest is done. */
  atClose(tidy: () => Promise<void>): void {
    this.#last.push(tidy);
  }

  /** Waits for the tidying that is under way, and for any that it starts. */
  async close(): Promise<void> {
    while (this.#tidying.size > 0) await Promise.all(this.#tidying);
    for (const tidy of this.#last.splice(0)) this.inBackground(tidy());
    await Promise.all(this.#tidying);
  }

  discardAllIn(parent: string, isStale: (name: string) => boolean): void {
    for (const name of readdirSync(parent).filter(isStale)) this.discard(join(parent, name));
  }
}

export function isAnotherProcess(pid: number): boolean {
  try {
    return pid !== process.pid && process.kill(pid, 0);
  } catch (error) {
    return errorCode(error) !== "ESRCH";
  }
}

/** Undefined if the file is gone: another worker may take over or trim a shared cache at any moment. */
export function ifPresent<Result>(use: () => Result): Result | undefined {
  return unlessCode(["ENOENT"], use);
}
