import { RefusedError } from "../../core/errors.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { directoryId, layout, prepareHome, replaceJson } from "./home.ts";
import { tryLock } from "./lock.ts";
import { rememberedAddresses } from "./parts/addresses.ts";
import { describePostgres, postgresPart } from "./parts/postgres.ts";
import { Watchdog } from "./parts/watchdog.ts";
import { thisProcess } from "./processes.ts";
import { obtainProgram, postgresSpec } from "./programs/find.ts";
import { readState, type StackState } from "./state.ts";
import { stopOrphans } from "./stop.ts";

/** Gives `work` the URL of the home's database, and keeps the stack, and so its worker, from starting meanwhile. */
export async function withPostgresAlone<Result>(
  settings: Settings,
  onProgress: (message: string) => void,
  work: (databaseUrl: string) => Promise<Result>,
): Promise<Result> {
  const { home, databaseUrl, cacheDirectory } = settings;
  prepareHome(home);
  using lock = tryLock(layout(home).lock);
  if (!lock) throw new RefusedError(`The stack in ${home} is running. Set DROVER_HOME to a new directory.`);
  let watchdog: Watchdog | undefined;
  try {
    await stopOrphans(readState(home));
    if (databaseUrl !== undefined) return await work(databaseUrl);
    const { bin } = await obtainProgram(postgresSpec(settings), { cacheDirectory, onProgress });
    const { token } = rememberedAddresses(home);
    const postgres = describePostgres(home, token);
    // On record, so that `drover down` or the next start ends a server that outlives this process.
    const state = { homeId: directoryId(home), supervisor: thisProcess(), stopping: true, settings: {}, postgres };
    await new Promise<void>((resolve, reject) => {
      watchdog = new Watchdog(postgresPart({ home, token, bin }), {
        home,
        onChange(running) {
          replaceJson(layout(home).state, { ...state, parts: { postgres: running } } satisfies StackState);
          if (running?.ready) resolve();
        },
        onCannotStart: (cause) => reject(new RefusedError(`Postgres could not start: ${cause}`)),
      });
    });
    return await work(postgres.url);
  } finally {
    await watchdog?.stop();
  }
}
