import { z } from "zod";
import { HunkProgress, HunkReport } from "../../core/gate/hunks.ts";
import { parseInput } from "../../core/parse.ts";
import { ErasedError } from "../../core/run/privacy.ts";
import { Duration, durationMs } from "../../core/units.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { ClientContext } from "../context.ts";
import { onWorker } from "./exec.ts";

export interface HunksOptions {
  /** No hunk is begun that would end after this. Default: 30 runs of the checks, but from one to ten minutes. */
  budget?: Duration;
  onProgress?: (progress: HunkProgress) => void;
  signal?: AbortSignal;
}

const Message = z.union([HunkReport, HunkProgress]);

export async function hunksAt(context: ClientContext, head: Position, options: HunksOptions): Promise<HunkReport> {
  const budget = parseInput(Duration.optional(), options.budget, "The budget for hunks");
  if (head.state.isErased) throw new ErasedError();
  let report: HunkReport | undefined;
  await onWorker(context, head, {
    workflow: "hunks",
    argv: budget === undefined ? [] : [String(durationMs(budget))],
    signal: options.signal,
    onOutput(_, chunk) {
      const message = Message.parse(JSON.parse(String(chunk)));
      if ("hunks" in message) report = message;
      else options.onProgress?.(message);
    },
  });
  if (report === undefined) throw new Error("The worker sent no report on the hunks.");
  return report;
}
