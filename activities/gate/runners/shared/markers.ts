import type { CheckObservation } from "../../../../core/gate/observation.ts";

// What rewritten tests say through the errors that they throw. Their source has each marker in halves, since runners
// and linters print source.

const MAX_DOUBTS = 200;

/** Two string literals. */
export const DEAF_IN_HALVES = ["DROVER_", "FALSE_ASSERTION_PASSED"].map((half) => JSON.stringify(half));

export function readMarkers(printed: string, files: string[]): NonNullable<CheckObservation["control"]> {
  const places = [...printed.matchAll(/DROVER_DOUBT<((.{1,500}?):\d{1,9})>/g)];
  const doubts = new Set(places.flatMap(([, place = "", file = ""]) => (files.includes(file) ? place : [])));
  return {
    files,
    isDeaf: printed.includes("DROVER_FALSE_ASSERTION_PASSED"),
    ...(printed.includes("DROVER_OWN_ASSERTION_FAILED") && { isBroken: true }),
    ...(printed.includes("DROVER_FAILED_OUTSIDE_TESTS") && { failsOutsideTests: true }),
    ...(doubts.size > 0 && { doubts: [...doubts].slice(0, MAX_DOUBTS) }),
  };
}
