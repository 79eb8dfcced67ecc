import { type Parsed, tryParse } from "../core/parse.ts";
import { Intervention } from "../core/temporal/protocol.ts";

export function parseIntervention(input: unknown): Parsed<Intervention> {
  return tryParse(Intervention, input);
}
