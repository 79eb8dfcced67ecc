import { rmSync } from "node:fs";
import { layout } from "./home.ts";
import { stackOwner } from "./lock.ts";
import { clearPostgresOrphans } from "./parts/postgres.ts";
import { STOP_SIGNALS } from "./parts/watchdog.ts";
import { isAlive, terminate } from "./processes.ts";
import { type PartName, readState, type StackState } from "./state.ts";

/** Enough for the supervisor to wait out the worker and then the servers. */
const SUPERVISOR_GRACE_MS = 30_000;

/** Stops everything that the stack started, and resolves once it is gone. Data stays. */
export async function stopStack({ home }: { home: string }): Promise<void> {
  // It refuses a stack that cannot be stopped from here.
  stackOwner(home);
  // By this, those who follow a run tell a stop from a crash, which they would repair.
  rmSync(layout(home).wantedBuild, { force: true });
  const supervisor = stackOwner(home);
  if (supervisor) await terminate(supervisor, "SIGTERM", SUPERVISOR_GRACE_MS);
  // No lock is taken, so that stopping works on a full disk.
  const state = readState(home);
  if (!state || isAlive(state.supervisor)) return;
  await stopParts(state);
  // A supervisor that has started meanwhile uses the same socket and titles, and does this itself.
  if (state.postgres && !stackOwner(home)) await clearPostgresOrphans(state.postgres);
}

/** Stops what a supervisor left running. Only for the holder of the home's lock. */
export async function stopOrphans(state: StackState | undefined): Promise<void> {
  if (state) await stopParts(state);
  if (state?.postgres) await clearPostgresOrphans(state.postgres);
}

async function stopParts({ parts }: StackState): Promise<void> {
  const stopPart = async (name: PartName) => parts[name] && terminate(parts[name], STOP_SIGNALS[name]);
  await stopPart("worker");
  await Promise.all([stopPart("postgres"), stopPart("temporal")]);
}
