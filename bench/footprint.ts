import { readFileSync } from "node:fs";
import { execa } from "execa";
import { z } from "zod";
import { ensureStack } from "../client/stack/index.ts";
import { stackStatus } from "../client/stack/status.ts";
import { stopStack } from "../client/stack/stop.ts";
import { readSettings } from "../store/settings/settings.ts";
import type { Bench } from "./bench.ts";
import { withStore } from "./mounts.ts";

export interface WorkerMemory {
  nowMegabytes(): number;
  peakMegabytes(): number;
}

/** The kernel keeps one peak for a process's whole life, so each measure of memory gets a new worker. */
export async function newWorker(bench: Bench): Promise<WorkerMemory> {
  const settings = readSettings(bench.env);
  await stopStack(settings);
  await ensureStack(settings);
  const [worker] = (await stackStatus(settings)).workers;
  const read = (field: string) =>
    Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${worker?.pid}/status`, "utf8"))?.[1]) / 1024;
  return { nowMegabytes: () => read("VmRSS"), peakMegabytes: () => read("VmHWM") };
}

/** All that the home grows by, Temporal's database included. Logs and write-ahead logs are reused, and left out. */
export async function kilobytesAddedBy(bench: Bench, work: () => Promise<unknown>): Promise<number> {
  const used = async () => {
    await withStore(bench, (store) => store.database.run("checkpoint"));
    const skipped = ["pg_wal", "logs", "*-wal"].map((name) => `--exclude=${name}`);
    const { stdout } = await execa("du", ["-sk", ...skipped, bench.env.DROVER_HOME], { reject: false });
    return z.coerce.number().parse(stdout.split("\t")[0]);
  };
  const before = await used();
  await work();
  return (await used()) - before;
}
