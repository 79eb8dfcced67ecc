import type { AgentProcesses } from "../agents/processes.ts";
import type { Effects } from "../step/effect.ts";
import { compensateEffect } from "./compensate.ts";
import { compactEffect, modelEffect } from "./model.ts";
import { baselineEffect, setupEffect } from "./preparation.ts";
import { callEffect } from "./tool.ts";

/** One handler for each kind of step that a worker takes. */
export function createEffects(processes: AgentProcesses): Effects {
  return {
    setup: setupEffect,
    baseline: baselineEffect,
    model: modelEffect(processes),
    compact: compactEffect,
    tool: callEffect("tool"),
    verify: callEffect("verify"),
    compensate: compensateEffect,
  };
}
