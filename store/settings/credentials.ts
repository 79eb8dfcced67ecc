import { randomUUID } from "node:crypto";
import { existsSync, statSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { errorCode } from "../../core/errors.ts";

export type Variables = Record<string, string | undefined>;

/**
 * Carries keys from the shell that starts a run to the worker, which may be older than they are. They lie in an
 * owner-only file for as long as the run lasts, and never enter Postgres or Temporal.
 */
export class Credentials {
  readonly #directory: string;

  constructor(home: string) {
    this.#directory = join(home, "credentials");
  }

  async save(runId: string, variables: Variables): Promise<void> {
    await mkdir(this.#directory, { recursive: true, mode: 0o700 });
    const partial = join(this.#directory, `partial-${randomUUID()}`);
    await writeFile(partial, JSON.stringify(variables), { mode: 0o600, flush: true });
    await rename(partial, join(this.#directory, runId));
  }

  async load(runId: string): Promise<Variables | undefined> {
    try {
      return z.record(z.string(), z.string()).parse(JSON.parse(await readFile(join(this.#directory, runId), "utf8")));
    } catch (error) {
      if (errorCode(error) === "ENOENT") return undefined;
      throw error;
    }
  }

  /** The runs whose keys were saved at least this long ago. */
  async olderThan(ageMs: number): Promise<string[]> {
    const savedAt = (name: string) =>
      statSync(join(this.#directory, name), { throwIfNoEntry: false })?.mtimeMs ?? Infinity;
    const names = existsSync(this.#directory) ? await readdir(this.#directory) : [];
    return names.filter((name) => savedAt(name) < Date.now() - ageMs);
  }

  forget(runId: string): Promise<void> {
    return rm(join(this.#directory, runId), { force: true });
  }
}
