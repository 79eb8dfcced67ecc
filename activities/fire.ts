import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ApplicationFailure } from "@temporalio/common";
import { execa } from "execa";
import { DroverError, RefusedError } from "../core/errors.ts";
import { runIdFor } from "../core/run/run.ts";
import { type Schedule, SCHEDULE_KEYS } from "../core/schedule.ts";
import { Task } from "../core/task/task.ts";
import { oneLine } from "../core/text.ts";
import type { BlobBatch } from "../store/blobs/blobs.ts";
import { sha256 } from "../store/blobs/hash.ts";
import { createRun, type ImportedFiles, importFiles } from "../store/moves/start.ts";
import { readSchedules, recordFiring } from "../store/schedules.ts";
import { findRun } from "../store/trace/runs.ts";
import type { Runtime } from "./runtime.ts";

/** A clone is gone once it is imported, so its runs have no folder to be applied to. */
const CLONE_PATH = "/drover/workspace";
const GIT_TIMEOUT_MS = 1_800_000;

export interface FiringRequest {
  schedule: string;
  /** The same on every retry. */
  firingId: string;
}

/** Takes a fresh snapshot of a schedule's source, and writes a run on it. Returns the run's id. */
export async function fire(
  runtime: Runtime,
  { schedule: name, firingId }: FiringRequest,
  signal: AbortSignal,
): Promise<string> {
  const { store, credentials } = runtime;
  const [schedule] = await readSchedules(store, oneLine(name));
  if (schedule === undefined)
    throw ApplicationFailure.nonRetryable("The store has no such schedule.", "UnknownSchedule");
  const id = runIdFor(name, sha256(firingId).slice(0, 8));
  try {
    if ((await findRun(store, id)) === undefined) {
      const batch = store.blobs.batch();
      const task = await store.blobs.readJson(schedule.task, Task);
      const { source, host } = schedule;
      const files = await snapshotOf(runtime, batch, { source, host, exclude: task.exclude, signal });
      const keys = await credentials.load(SCHEDULE_KEYS + name);
      if (keys) await credentials.save(id, keys);
      await createRun(store, batch, { ...schedule, id, name: task.name ?? name, task, input: schedule.input, files });
    }
  } catch (error) {
    if (!(error instanceof DroverError)) throw error;
    await recordFiring(store, name, { problem: error.message });
    throw ApplicationFailure.nonRetryable(oneLine(error.message, 1000));
  }
  await recordFiring(store, name, { run: id });
  return id;
}

async function snapshotOf(
  { store, settings: { home } }: Runtime,
  batch: BlobBatch,
  { source, ...options }: Pick<Schedule, "source" | "host"> & { exclude?: string[]; signal: AbortSignal },
): Promise<ImportedFiles> {
  if ("directory" in source) return importFiles(store, batch, { ...options, ...source, home });
  const scratch = await mkdtemp(join(tmpdir(), "drover-clone-"));
  try {
    const directory = join(scratch, "clone");
    await clone(source, directory, options.signal);
    // The stat cache goes with the clone.
    const files = await importFiles(store, batch, { ...options, directory, hidden: [], home: join(scratch, "cache") });
    return { ...files, workspacePath: CLONE_PATH, workspaceId: undefined };
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

/** A fetch takes a branch, a tag or a commit alike. */
async function clone(
  { git: url, ref }: { git: string; ref: string },
  directory: string,
  cancelSignal: AbortSignal,
): Promise<void> {
  const git = execa({
    env: { GIT_TERMINAL_PROMPT: "0" },
    stdin: "ignore",
    timeout: GIT_TIMEOUT_MS,
    cancelSignal,
    reject: false,
  });
  const commands = [
    ["init", "--quiet", "--template=", directory],
    ["-C", directory, "fetch", "--quiet", "--depth=1", "--", url, ref],
    ["-C", directory, "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "FETCH_HEAD"],
  ];
  for (const args of commands) {
    const { failed, stderr, shortMessage } = await git("git", args);
    cancelSignal.throwIfAborted();
    if (failed)
      throw new RefusedError(`Could not fetch ${ref} of ${url}: ${oneLine(stderr || (shortMessage ?? ""), 600)}`);
  }
}
