import type { Hash } from "../../core/json.ts";
import type { Site } from "../../core/run.ts";
import type { BlobBatch } from "../../store/blobs.ts";
import type { LeftOut } from "../../store/files/scan.ts";
import type { Sandbox } from "../sandbox/index.ts";

export interface MountRequest {
  site: Site;
  tree: Hash;
  /** Trees that are probably like this one, nearest first. Asked for only if the tree is not at hand. */
  nearby: () => Promise<Hash[]>;
  tmpDirectory: string;
  signal: AbortSignal;
}

export interface Snapshot {
  tree: Hash;
  leftOut: LeftOut[];
}

/** One tree's files, writable, inside a sandbox. */
export interface Mount {
  readonly sandbox: Sandbox;
  /** No process may write meanwhile. */
  snapshot(batch: BlobBatch, signal: AbortSignal): Promise<Snapshot>;
  /** `committed` is the last snapshot, if it is in the store and nothing has run since: its files can then be reused. */
  close(committed?: Snapshot): Promise<void>;
}

export interface WorkspaceBackend {
  mount(request: MountRequest): Promise<Mount>;
}
