import { mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { DroverError, errorMessage, RefusedError } from "../../../core/errors.ts";
import { tryLock } from "../lock.ts";
import { excerpt } from "../logs.ts";

/** A program that the stack needs, and every way to get it. */
export interface ProgramSpec<T> {
  title: string;
  cacheName: string;
  /** Where it may already be, in order. */
  directories: string[];
  /** Undefined unless the directory holds a usable one. */
  inspect: (directory: string) => Promise<T | undefined>;
  sources: Source[];
  /** What to tell the user when all else fails. */
  cure: string;
}

export interface Source {
  name: string;
  /** Fills an empty directory, and returns where in it the programs are. */
  install(directory: string): Promise<string>;
}

export interface FetchOptions {
  cacheDirectory: string;
  onProgress: (message: string) => void;
}

const PROGRESS_INTERVAL_MS = 5000;

export function programsDirectory(cacheDirectory: string): string {
  return join(cacheDirectory, "programs");
}

/** Installs from the first source that works. Of several processes that race, one fetches and the others wait. */
export async function fetchProgram<T>(spec: ProgramSpec<T>, { cacheDirectory, onProgress }: FetchOptions): Promise<T> {
  const programs = programsDirectory(cacheDirectory);
  const link = join(programs, spec.cacheName);
  let seconds = 0;
  const ticker = setInterval(() => {
    onProgress(`Still fetching ${spec.title} (${(seconds += PROGRESS_INTERVAL_MS / 1000)} s)`);
  }, PROGRESS_INTERVAL_MS);
  try {
    mkdirSync(programs, { recursive: true, mode: 0o700 });
    for (; ; await sleep(100)) {
      using lock = tryLock(`${link}-lock`);
      if (lock) return (await spec.inspect(link)) ?? (await install(spec, programs, onProgress));
    }
  } catch (cause) {
    if (cause instanceof DroverError) throw cause;
    throw new RefusedError(
      `Cannot fetch ${spec.title} (${errorMessage(cause)}). Set XDG_CACHE_HOME to a writable directory with room.`,
      { cause },
    );
  } finally {
    clearInterval(ticker);
  }
}

/** A conda environment cannot be moved, so what appears atomically is a link to it. */
async function install<T>(spec: ProgramSpec<T>, programs: string, onProgress: FetchOptions["onProgress"]): Promise<T> {
  const link = join(programs, spec.cacheName);
  const failures: string[] = [];
  for (const source of spec.sources) {
    removeAttempts(programs, spec.cacheName);
    onProgress(`Fetching ${spec.title} from ${source.name}`);
    try {
      symlinkSync(relative(programs, await source.install(mkdtempSync(`${link}.`))), link);
      const program = await spec.inspect(link);
      if (program) return program;
      throw new Error("What was fetched does not run on this system.");
    } catch (error) {
      failures.push(`\nFrom ${source.name}:${excerpt(errorMessage(error))}`);
    }
  }
  removeAttempts(programs, spec.cacheName);
  throw new RefusedError(`Drover could not find or fetch ${spec.title}. ${spec.cure}${failures.join("")}`);
}

function removeAttempts(programs: string, cacheName: string): void {
  for (const name of readdirSync(programs).filter((name) => name.split(".")[0] === cacheName)) {
    rmSync(join(programs, name), { recursive: true, force: true, maxRetries: 5 });
  }
}
