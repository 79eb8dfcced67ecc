import { chmodSync, existsSync, mkdirSync, readdirSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DroverError, UsageError, errorCode, errorMessage } from "../../core/errors.ts";

/** Where the stack keeps its files. */
export function layout(home: string) {
  const stack = join(home, "stack");
  return {
    stack,
    lock: join(stack, "lock"),
    state: join(stack, "state.json"),
    addresses: join(stack, "addresses.json"),
    wantedBuild: join(stack, "build.json"),
    postgres: join(home, "postgres"),
    temporal: join(home, "temporal"),
    temporalKey: join(home, "temporal", "key.json"),
    firings: join(home, "temporal", "firings.json"),
    logs: join(home, "logs"),
  };
}

/** Creates the home if need be, and leaves it owner-only. */
export function prepareHome(home: string): void {
  try {
    mkdirSync(home, { recursive: true, mode: 0o700 });
    checkHome(home);
    chmodSync(home, 0o700);
    for (const path of [layout(home).stack, layout(home).logs]) mkdirSync(path, { recursive: true, mode: 0o700 });
  } catch (cause) {
    if (cause instanceof DroverError) throw cause;
    const cure = errorCode(cause) === "ENOSPC" ? "Free some disk space." : "Set DROVER_HOME to a writable directory.";
    throw new UsageError(`Cannot use ${home} as Drover's home (${errorMessage(cause)}). ${cure}`, { cause });
  }
}

/** Throws unless an existing directory is private or Drover's to make private, which `/tmp` or a project is not. */
export function checkHome(home: string): void {
  const { uid, mode } = statSync(home);
  const names = readdirSync(home);
  if (uid !== process.geteuid?.()) {
    throw new UsageError(`${home} belongs to another user. Set DROVER_HOME to a directory of your own.`);
  }
  if (names.includes("stack")) return;
  if (names.includes("postgres") && !existsSync(join(home, "logs", "postgres.log"))) {
    throw new UsageError(`${layout(home).postgres} is not Drover's. Set DROVER_HOME to a new directory.`);
  }
  if (mode & 0o077 && names.some((name) => name !== "blobs")) {
    throw new UsageError(
      `${home} holds other files and is open to other users. Set DROVER_HOME to a new directory, or chmod it to 700.`,
    );
  }
}

/** Tells a directory from its copy, whose records name the original's processes. */
export function directoryId(path: string): string {
  return String(statSync(path, { bigint: true, throwIfNoEntry: false })?.ino);
}

/** A reader sees the old content or the new, never a part. */
export function replaceJson(path: string, value: unknown): void {
  const draft = `${path}.${process.pid}`;
  writeFileSync(draft, JSON.stringify(value), { mode: 0o600 });
  renameSync(draft, path);
}
