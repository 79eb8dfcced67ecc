import type { EffectKind } from "../../core/step.ts";
import { compactEffect } from "./compact.ts";
import { compensateEffect } from "./compensate.ts";
import type { Effect } from "./effect.ts";
import { modelEffect } from "./model.ts";
import { baselineEffect, setupEffect } from "./preparation.ts";
import { toolEffect, verifyEffect } from "./tool.ts";

const EFFECTS: { [Kind in EffectKind]: Effect<Kind> } = {
  setup: setupEffect,
  baseline: baselineEffect,
  model: modelEffect,
  compact: compactEffect,
  tool: toolEffect,
  verify: verifyEffect,
  compensate: compensateEffect,
};

export function effectOf<Kind extends EffectKind>(kind: Kind): Effect<Kind> {
  return EFFECTS[kind];
}
