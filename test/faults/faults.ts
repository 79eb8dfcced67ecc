import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { eventually } from "../support/drover.ts";
import { type Cluster, DATABASE_PATIENCE_SECONDS, type Part, pidsOf } from "./cluster.ts";
import type { Random } from "./random.ts";

/** Resolves when it has struck. One that lasts gives what ends it, so that other faults can strike meanwhile. */
type Fault = (cluster: Cluster, random: Random) => Promise<{ forMs: number; mend?: () => unknown } | void>;

function signal(pid: number, name: NodeJS.Signals) {
  try {
    process.kill(pid, name);
  } catch {
    // Another fault has got there first.
  }
}

function kill({ killed }: Cluster, pid: number) {
  killed.add(pid);
  signal(pid, "SIGKILL");
}

const anyOf = (part: Part, { pick }: Random): Promise<number> => eventually(() => pick(pidsOf(part)));

/** One in the middle of a compensation if that comes soon, or else of a call. */
async function busyWorker({ outside }: Cluster, random: Random) {
  const { worker } = (await outside.undoWithin(1500)) ?? [...outside.unanswered].find((each) => each.worker) ?? {};
  return pidsOf("worker").includes(worker) ? worker : anyOf("worker", random);
}

export const FAULTS: Record<string, Fault> = {
  "kill a worker": async (cluster, random) => kill(cluster, await busyWorker(cluster, random)),
  "kill Temporal": async (cluster, random) => kill(cluster, await anyOf("temporal", random)),
  "kill Postgres": async (cluster, random) => kill(cluster, await anyOf("postgres", random)),

  /** Mostly for longer than a heartbeat's timeout, so that the worker wakes to find its steps given away. */
  async "freeze a worker"(cluster, random) {
    const forMs = random.between(8000, 14_000);
    const pid = await busyWorker(cluster, random);
    signal(pid, "SIGSTOP");
    return { forMs, mend: () => signal(pid, "SIGCONT") };
  },

  /** All that the second worker has open, with no word to either end. It lasts until the worker has noticed. */
  async "drop database connections"({ relay, isSecondReady }) {
    await eventually(isSecondReady);
    relay.drop();
    return { forMs: DATABASE_PATIENCE_SECONDS * 1000 };
  },

  async "cut the blob store"({ s3 }, { between }) {
    s3.cut();
    return { forMs: between(1000, 5000), mend: s3.mend };
  },

  async "fill the disk"({ disk }, { between }) {
    const filler = join(disk, "filler");
    const resize = (size: string) => execa("mount", ["-o", `remount,size=${size}`, disk]);
    const { stdout: usedKib } = await execa("df", ["--output=used", disk]);
    // Shrinking it first leaves little to write.
    await resize(`${Number(usedKib.split("\n")[1]) + 64 * 1024}k`);
    await execa("dd", ["if=/dev/zero", `of=${filler}`, "bs=1M", "count=128"], { reject: false });
    return { forMs: between(1000, 4000), mend: () => resize("3g").then(() => rmSync(filler, { force: true })) };
  },
};

/** Resolves when the fault has struck, with a promise of its end. */
export async function strike(name: string, cluster: Cluster, random: Random) {
  const { forMs = 0, mend } = (await FAULTS[name](cluster, random)) || {};
  cluster.note(`FAULT ${name}${forMs ? `, for ${forMs} ms` : ""}`);
  return { over: sleep(forMs).then(mend) };
}
