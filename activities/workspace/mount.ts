import { readFileSync } from "node:fs";
import { execaSync } from "execa";
import type { Hash } from "../../core/json.ts";
import type { Site } from "../../core/run/run.ts";
import type { Confinement } from "../../core/run/step.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import type { LeftOut } from "../../store/files/scan.ts";
import type { Settings } from "../../store/settings/settings.ts";
import type { Store } from "../../store/store.ts";
import type { Sandbox, SandboxSpec } from "../sandbox/sandbox.ts";
import type { SeatbeltSpec } from "../sandbox/seatbelt/seatbelt.ts";
import type { TempFolders } from "./temp-folders.ts";

export interface MountRequest {
  site: Site;
  tree: Hash;
  /** Trees that are probably like this one, nearest first. Asked for only if the tree is not at hand. */
  nearby: () => Promise<Hash[]>;
  tmpDirectory: string;
  access?: Pick<SeatbeltSpec, "writable" | "readable" | "egress" | "ports" | "closedPorts">;
  /** The run's id. Where a mount has a path of its own, those of one run get the same if it is free. */
  affinity?: string;
  signal: AbortSignal;
}

export interface Snapshot {
  tree: Hash;
  leftOut: LeftOut[];
}

/** One tree's files, writable, inside a sandbox. */
export interface Mount {
  readonly sandbox: Sandbox;
  /** Text that came out of the sandbox, with the paths that every mount has in place of this mount's own. */
  canonical(text: string): string;
  /** The reverse, for text on its way in. */
  local(text: string): string;
  /** No process may write meanwhile. */
  snapshot(batch: BlobBatch, signal: AbortSignal): Promise<Snapshot>;
  /** `committed` is the last snapshot, if it is in the store and nothing has run since: its files can then be reused. */
  close(committed?: Snapshot): Promise<void>;
}

export interface WorkspaceBackend {
  readonly confinement: Confinement;
  mount(request: MountRequest): Promise<Mount>;
  /** A hint that this run has stopped, so that what was kept for it can serve others. */
  release?(affinity: string): void;
  /** Drops the files that it keeps for trees that the store has collected, and those beyond its limits. */
  trim(): Promise<void>;
}

export interface BackendParts {
  store: Store;
  settings: Settings;
  temp: TempFolders;
  launcher: { open(spec: SandboxSpec): Promise<Sandbox> };
}

/** Caches of files are never synced to disk, so each is trusted only until the machine next starts. */
export function bootId(): string {
  if (process.platform === "darwin") return execaSync("/usr/sbin/sysctl", ["-n", "kern.bootsessionuuid"]).stdout;
  return readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
}
