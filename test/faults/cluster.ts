import { appendFileSync, cpSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import pg from "pg";
import { layout } from "../../client/stack/home.ts";
import { ensureStack } from "../../client/stack/index.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { eventually } from "../support/drover.ts";
import { spawnWorker } from "../support/fleet.ts";
import { startRelay } from "../support/relay.ts";
import { startS3 } from "../support/s3.ts";
import { listProcesses } from "../support/sandbox.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { startOutside } from "./outside.ts";
import { seeded } from "./random.ts";

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

export interface LiveRun {
  id: string;
  status: string;
  head: number;
  relation: "fork" | "sub-task" | null;
  parent: string | null;
  /** Of the effect that is under way, if one is. */
  kind: string | null;
  intent: string | null;
}

/** How soon the second worker gives up on a silent Postgres. */
export const DATABASE_PATIENCE_SECONDS = 4;

const LIVE_RUNS = `
  select id, status, head, kind, intent,
         convert_from(content, 'UTF8')::json ->> 'relation' as relation,
         convert_from(content, 'UTF8')::json #>> '{parent,run}' as parent
  from drover.runs join drover.blobs on hash = spec
  left join drover.intents on run_id = id and seq = head + 1 and attempts > 0
  where status in ('running', 'waiting', 'paused')`;

/**
 * Postgres, Temporal and two workers with separate homes, all on one disk that can be filled, and blobs in S3. The second
 * worker reaches Postgres through a relay. Logs go to the folder `logs`, which is not on that disk.
 */
export async function startCluster(seed: number, logs: string) {
  const disk = scratch();
  await execa("mount", ["-t", "tmpfs", "-o", "size=3g", "tmpfs", disk]);
  // A Postgres that is killed leaves its shared memory there.
  await execa("mount", ["-t", "tmpfs", "tmpfs", "/dev/shm"]);
  const [s3, outside] = await Promise.all([startS3(), startOutside(seeded(seed, "outside"))]);
  const env = { ...sharedEnv, ...s3.env, DROVER_HOME: join(disk, "first") };
  const { databaseUrl, temporal } = await ensureStack(readSettings(env), { needsWorker: false });
  const relay = await startRelay(databaseUrl, { patienceSeconds: DATABASE_PATIENCE_SECONDS });
  const pool = new pg.Pool({ connectionString: databaseUrl, max: 2 }).on("error", () => {});

  // The local stack restarts its own parts. This stands in for whatever restarts a fleet's workers.
  function startSecond() {
    const servers = { DROVER_DATABASE_URL: relay.url, TEMPORAL_ADDRESS: temporal.address };
    const worker = spawnWorker({ ...env, ...servers, DROVER_HOME: join(disk, "second") });
    for (const stream of [worker.child.stdout, worker.child.stderr])
      stream.on("data", (chunk) => appendFileSync(join(logs, "second-worker.log"), chunk));
    return worker;
  }
  let isStopping = false;
  let second = startSecond();
  const restarting = (async () => {
    // `second` is replaced at once, ready or not, so that `stop` always has the live one.
    for (; ; second = startSecond()) {
      await second.child;
      await sleep(200);
      if (isStopping) return;
    }
  })();
  const isSecondReady = () => second.child.signalCode === null && second.logs().some(({ msg }) => msg === "ready");

  return {
    env,
    disk,
    s3,
    relay,
    outside,
    databaseUrl,
    isSecondReady,
    /** The pids that the test has killed. */
    killed: new Set<number>(),
    note: (text: string) => appendFileSync(join(logs, "test.log"), `${new Date().toISOString()} ${text}\n`),
    /** Read with SQL, so that looking costs little however many runs have ended. */
    liveRuns: async (): Promise<LiveRun[]> => (await pool.query(LIVE_RUNS)).rows,
    /** Resolves when the servers and both workers are up. */
    async whole() {
      await ensureStack(readSettings(env));
      await eventually(isSecondReady);
    },
    /** The disk goes when the test ends. */
    keepLogsAndHistories() {
      cpSync(layout(env.DROVER_HOME).logs, logs, { recursive: true });
      cpSync(layout(env.DROVER_HOME).temporal, join(logs, "temporal"), { recursive: true });
    },
    async stop() {
      isStopping = true;
      second.child.kill("SIGKILL");
      outside.stop();
      relay[Symbol.dispose]();
      await Promise.all([restarting, pool.end(), stopStack(readSettings(env)), s3.stop()]);
    },
  };
}

/** The test has a PID namespace of its own, so these can only be its own processes. */
const PARTS = { worker: /(\/worker\.js|main\.js\0worker)\0$/, temporal: /\0start-dev\0/, postgres: /\/postgres\0-D\0/ };
export type Part = keyof typeof PARTS;

/** Not the children that look like them: Temporal's guard, and any that has yet to run its own program. */
export function pidsOf(part: Part) {
  const alike = listProcesses().filter(({ argv }) => PARTS[part].test(argv));
  return alike.flatMap(({ pid, parent }) => (alike.some((each) => each.pid === parent) ? [] : pid));
}
