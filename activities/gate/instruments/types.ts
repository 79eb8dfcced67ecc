import type { CheckSetting, Evidence } from "../../../core/gate/check.ts";
import type { BlobBatch } from "../../../store/blobs/blobs.ts";

export type Observation = Pick<Evidence, "passed" | "actual" | "output" | "artifacts">;

export interface ObserveContext {
  task: CheckSetting;
  /** Takes the artifacts. */
  batch: BlobBatch;
  signal: AbortSignal;
  /** The values of the task's `secretVariables`. */
  secrets: Record<string, string | undefined>;
}
