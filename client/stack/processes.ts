import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { unlessCode } from "../../core/errors.ts";

/** A pid is reused, after a reboot above all. With its birth it names one process for ever. */
export interface ProcessId {
  pid: number;
  birth: string;
}

export const POLL_MS = 20;

/** Undefined when the process is gone, or dead and waiting to be reaped. */
export function identify(pid: number): ProcessId | undefined {
  const birth = process.platform === "linux" ? birthFromProc(pid) : birthFromPs(pid);
  return birth ? { pid, birth } : undefined;
}

export function isAlive({ pid, birth }: ProcessId): boolean {
  return identify(pid)?.birth === birth;
}

export function thisProcess(): ProcessId {
  const self = identify(process.pid);
  if (!self) throw new Error("Cannot read the process table. Is /proc mounted?");
  return self;
}

function birthFromProc(pid: number): string | undefined {
  const stat = readProc(`${pid}/stat`);
  if (!stat) return undefined;
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  const [state, threads, startTicks] = [fields[0], fields[17], fields[19]];
  // A zombie's other threads hold its ports and files until they have gone too.
  if (state === "Z" && threads === "1") return undefined;
  return `${readProc("sys/kernel/random/boot_id").trim()}.${startTicks}`;
}

function birthFromPs(pid: number): string | undefined {
  return /^[^Z\s]\S*\s+(.+)/.exec(ps(["-o", "stat=", "-o", "lstart=", "-p", String(pid)]).trim())?.[1];
}

function ps(args: string[]): string {
  return spawnSync("/bin/ps", args, { encoding: "utf8", env: { TZ: "UTC" } }).stdout;
}

function readProc(path: string): string {
  return unlessCode(["ENOENT", "ESRCH", "EACCES", "EPERM"], () => readFileSync(`/proc/${path}`, "utf8")) ?? "";
}

export function findByTitle(prefix: string): ProcessId[] {
  const pids =
    process.platform === "linux"
      ? readdirSync("/proc").filter((name) => /^\d+$/.test(name) && readProc(`${name}/cmdline`).startsWith(prefix))
      : ps(["-Aww", "-o", "pid=", "-o", "args="])
          .split("\n")
          .filter((line) => line.replace(/^\s*\d+\s+/, "").startsWith(prefix));
  return pids.flatMap((pid) => identify(parseInt(pid, 10)) ?? []);
}

/** The TCP ports on which one of this user's processes listens. */
export function listeningPorts(pid: number): number[] {
  if (process.platform !== "linux") {
    const args = ["-nPa", "-p", String(pid), "-iTCP", "-sTCP:LISTEN", "-Fn"];
    const { stdout } = spawnSync("/usr/sbin/lsof", args, { encoding: "utf8" });
    return [...stdout.matchAll(/^n.*:(\d+)$/gm)].map(([, port]) => Number(port));
  }
  const targetOf = (fd: string) => unlessCode(["ENOENT"], () => readlinkSync(`/proc/${pid}/fd/${fd}`));
  const descriptors = new Set(readdirSync(`/proc/${pid}/fd`).map(targetOf));
  return `${readProc(`${pid}/net/tcp`)}${readProc(`${pid}/net/tcp6`)}`.split("\n").flatMap((line) => {
    const [, address = "", , state, , , , , , inode] = line.trim().split(/\s+/);
    const isListener = state === "0A" && descriptors.has(`socket:[${inode}]`);
    return isListener ? [parseInt(address.slice(-4), 16)] : [];
  });
}

/** Does nothing if the pid has passed to another process. */
export function signalProcess(target: ProcessId, signal: NodeJS.Signals): void {
  if (isAlive(target)) killIfPresent(target.pid, signal);
}

export function killIfPresent(pid: number, signal: NodeJS.Signals): void {
  unlessCode(["ESRCH"], () => process.kill(pid, signal));
}

/** Asks with `signal`, kills after the grace period, and returns once the process is gone. */
export async function terminate(target: ProcessId, signal: NodeJS.Signals, graceMs = 10_000): Promise<void> {
  signalProcess(target, signal);
  signalProcess(target, "SIGCONT");
  // Counting polls, not reading the clock, leaves out the time for which the machine slept.
  for (let waitedMs = 0; isAlive(target); waitedMs += POLL_MS) {
    if (waitedMs >= graceMs) signalProcess(target, "SIGKILL");
    await sleep(POLL_MS);
  }
}
