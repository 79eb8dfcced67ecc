import type { EffectKind } from "../../core/run/step.ts";
import type { Effect } from "../step/effect.ts";
import { compensateEffect } from "./compensate.ts";
import { compactEffect, modelEffect } from "./model.ts";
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
