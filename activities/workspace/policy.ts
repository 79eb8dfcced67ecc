import { availableParallelism, totalmem } from "node:os";
import { join } from "node:path";
import { type Grants, writablePaths } from "../../core/grants.ts";
import type { Limits } from "../../core/limits.ts";
import type { Site } from "../../core/run.ts";
import { sizeBytes } from "../../core/size.ts";
import type { CommandLimits, SandboxSpec } from "../sandbox/index.ts";

/** The file side of a task's grants, as the kernel will get it. */
export function fileRules(grants: Grants, { host }: Site): Pick<SandboxSpec, "writable" | "readable"> {
  const readable = (grants.read ?? []).map((path) => (path.startsWith("~") ? join(host.home, path.slice(1)) : path));
  return { writable: writablePaths(grants), readable };
}

/** The defaults are far above any ordinary build, and below what would take the worker down. */
export function commandLimits({ processes, memory, disk = "20GB", output = "4GB" }: Limits): CommandLimits {
  return {
    processes: processes ?? Math.max(2048, 64 * availableParallelism()),
    memoryBytes:
      memory === undefined
        ? Math.floor(0.75 * Math.min(totalmem(), process.constrainedMemory() || Infinity))
        : sizeBytes(memory),
    diskBytes: sizeBytes(disk),
    outputBytes: sizeBytes(output),
  };
}
