import { readFileSync } from "node:fs";
import { execaSync } from "execa";

/** Caches of files are never synced to disk, so each is trusted only until the machine next starts. */
export function bootId(): string {
  if (process.platform === "darwin") return execaSync("/usr/sbin/sysctl", ["-n", "kern.bootsessionuuid"]).stdout;
  return readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
}
