import { hostname } from "node:os";
import { UsageError } from "../../core/errors.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { openStore } from "../../store/store.ts";
import { hasFleet, presentWorkers } from "../../store/workers.ts";
import { checkExternalPostgres } from "./external.ts";

/**
 * With one outside server, the local stack supplies the other and a worker. If that server is a fleet's, the worker
 * would take the fleet's runs, and `gc` would not see its histories. So the user must have asked.
 */
export async function refuseFleet(settings: Settings): Promise<void> {
  const { databaseUrl, temporal, taskQueue, isLocalWorkerWanted } = settings;
  if (isLocalWorkerWanted) return;
  if (temporal && taskQueue !== undefined) {
    throw new UsageError(
      `The task queue ${taskQueue} may be a fleet's, and DROVER_DATABASE_URL is not set. Set it to use that fleet. ` +
        "If the queue is yours alone, set DROVER_LOCAL_WORKER=true.",
    );
  }
  if (databaseUrl === undefined) return;
  await checkExternalPostgres(databaseUrl);
  const store = await openStore({ ...settings, databaseUrl });
  const [isFleets, workers] = await Promise.all([hasFleet(store), presentWorkers(store)]).finally(() =>
    store.database.close(),
  );
  if (!isFleets && workers.every(({ host }) => host === hostname())) return;
  throw new UsageError(
    "Other workers serve the store in DROVER_DATABASE_URL, and TEMPORAL_ADDRESS is not set. Set it to their Temporal. " +
      "If they are gone for good, DROVER_LOCAL_WORKER=true runs the store's runs on this machine.",
  );
}
