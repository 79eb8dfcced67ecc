import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { ensureStack } from "../../client/stack/index.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { eventually } from "../support/drover.ts";
import { spawnWorker } from "../support/fleet.ts";
import { startS3 } from "../support/s3.ts";
import { listProcesses } from "../support/sandbox.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import type { Random } from "./random.ts";

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

/** Postgres, Temporal and two workers with separate homes, all on one disk that can be filled, and blobs in S3. */
export async function startCluster() {
  const disk = scratch();
  await execa("mount", ["-t", "tmpfs", "-o", "size=3g", "tmpfs", disk]);
  const s3 = await startS3();
  const env = { ...sharedEnv, ...s3.env, DROVER_HOME: join(disk, "first") };
  const { databaseUrl, temporal } = await ensureStack(readSettings(env));

  // The local stack restarts its own parts. This stands in for whatever restarts a fleet's workers.
  const secondEnv = {
    ...env,
    DROVER_DATABASE_URL: databaseUrl,
    TEMPORAL_ADDRESS: temporal.address,
    DROVER_HOME: join(disk, "second"),
  };
  let isStopping = false;
  let second = spawnWorker(secondEnv);
  const restarting = (async () => {
    // `second` is replaced at once, ready or not, so that `stop` always has the live one.
    for (; ; second = spawnWorker(secondEnv)) {
      await second.child;
      await sleep(200);
      if (isStopping) return;
    }
  })();

  return {
    env,
    disk,
    s3,
    databaseUrl,
    /** Resolves when the servers and both workers are up. */
    async whole() {
      await eventually(() => second.child.signalCode === null && second.logs().some(({ msg }) => msg === "ready"));
      await ensureStack(readSettings(env));
    },
    async stop() {
      isStopping = true;
      second.child.kill("SIGKILL");
      await Promise.all([restarting, stopStack(readSettings(env)), s3.stop()]);
    },
  };
}

/** The test has a PID namespace of its own, so these can only be its own processes. */
const PARTS = { worker: /(\/worker\.js|main\.js\0worker)\0$/, temporal: /\0start-dev\0/, postgres: /\/postgres\0-D\0/ };

export function pidsOf(part: keyof typeof PARTS) {
  return listProcesses().flatMap(({ pid, argv }) => (PARTS[part].test(argv) ? pid : []));
}

/** Another fault may have got there first. */
const signal = (pid: number, name: string) => execa("kill", [`-${name}`, `${pid}`], { reject: false });

const victim = (part: keyof typeof PARTS, { pick }: Random) => eventually(() => pick(pidsOf(part)));
const killing = (part: keyof typeof PARTS) => async (_: Cluster, random: Random) =>
  signal(await victim(part, random), "KILL");

/** Each resolves when the fault is over. */
export const FAULTS = {
  "kill a worker": killing("worker"),
  "kill Temporal": killing("temporal"),
  "kill Postgres": killing("postgres"),

  /** Mostly for longer than a heartbeat's timeout, so that the worker wakes to find its steps given away. */
  async "freeze a worker"(_: Cluster, random: Random) {
    const frozenMs = random.between(8000, 14_000);
    const pid = await victim("worker", random);
    await signal(pid, "STOP");
    await sleep(frozenMs);
    await signal(pid, "CONT");
  },

  async "cut the blob store"({ s3 }: Cluster, { between }: Random) {
    s3.cut();
    await sleep(between(1000, 5000));
    s3.mend();
  },

  async "fill the disk"({ disk }: Cluster, { between }: Random) {
    const filler = join(disk, `filler-${between(0, 1e9)}`);
    const { stdout: usedKib } = await execa("df", ["--output=used", disk]);
    // Shrinking it first leaves little to write.
    await execa("mount", ["-o", `remount,size=${Number(usedKib.split("\n")[1]) + 64 * 1024}k`, disk]);
    await execa("dd", ["if=/dev/zero", `of=${filler}`, "bs=1M", "count=128"], { reject: false });
    await sleep(between(1000, 4000));
    await execa("mount", ["-o", "remount,size=3g", disk]);
    rmSync(filler, { force: true });
  },
};
