import { availableParallelism, homedir, totalmem } from "node:os";
import type { RunSpec, Site } from "../../core/run/run.ts";
import { type Grants, readablePaths, writablePaths } from "../../core/sandbox/grants.ts";
import { sizeBytes } from "../../core/size.ts";
import type { Limits } from "../../core/task/limits.ts";
import { resolveLinks } from "../sandbox/paths.ts";
import type { CommandLimits, SandboxSpec } from "../sandbox/types.ts";

/** The file side of a task's grants, as the kernel will get it. */
export function fileRules(grants: Grants, { host }: Site): Pick<SandboxSpec, "writable" | "readable"> {
  return { writable: writablePaths(grants), readable: readablePaths(grants, host.home) };
}

/** For comparing two sets of grants: the sandbox follows a granted link, which may lead out of a granted folder. */
export function withRealPaths(grants: Grants, home: string): Grants {
  return { ...grants, read: readablePaths(grants, home).map((path) => resolveLinks(path).path) };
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

/** A run whose client is on another machine uses the programs of whichever worker it is on. */
export function siteOf({ site }: RunSpec): Site {
  return { ...site, host: site.host ?? { path: process.env.PATH ?? "", home: homedir() } };
}
