import type { MetricMeter } from "@temporalio/common";
import type { Logger } from "pino";
import { statusOf } from "../../core/run/machine.ts";
import { hasEnded } from "../../core/run/status.ts";
import type { Position } from "../../store/trace/steps.ts";

export type Metrics = ReturnType<typeof createMetrics>;

/** They are served beside those of Temporal's SDK, and cost nothing while they are not. */
export function createMetrics(meter: MetricMeter) {
  return {
    steps: meter.createHistogram("drover_step_seconds", "float", undefined, "Committed steps, by kind"),
    runsEnded: meter.createCounter("drover_runs_ended", undefined, "Runs that a step on this worker ended, by status"),
    slots: meter.createGauge("drover_slots", "int", undefined, "The worker's concurrency"),
    slotsUsed: meter.createGauge("drover_slots_used", "int", undefined, "Steps at work"),
    stepsQueued: meter.createGauge("drover_steps_queued", "int", undefined, "Steps that wait for a slot"),
  };
}

export const HISTOGRAM_BUCKETS = { drover_step_seconds: [0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600] };

/** Nothing that a task or a model wrote goes into either. */
export function reportStep(
  { log, metrics }: { log: Logger; metrics: Metrics },
  { run, step, state }: Position,
  elapsedMs: number,
): void {
  const [{ seq, kind }, status] = [step, statusOf(state)];
  log.info({ runId: run.id, seq, kind, status, durationMs: Math.round(elapsedMs) }, "step");
  metrics.steps.record(elapsedMs / 1000, { kind });
  if (hasEnded(status)) metrics.runsEnded.add(1, { status });
}
