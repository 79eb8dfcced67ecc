import type { Evidence } from "../../../core/gate/check.ts";

/** What planted code says through the errors that it throws. */
const MARKERS = {
  /** A false assertion did not fire. */
  deaf: "FALSE_ASSERTION_PASSED",
  /** One of the test's own assertions failed. */
  broken: "OWN_ASSERTION_FAILED",
  /** One of them passed and should not have. `<path:line>` follows. */
  doubt: "DOUBT",
};

const MAX_DOUBTS = 200;

/** An expression in JavaScript and in Python. It holds the marker in halves, since runners print source. */
export function markerCode(name: keyof typeof MARKERS): string {
  return `"DROVER_" + "${MARKERS[name]}"`;
}

export function readMarkers(printed: string, files: string[]): NonNullable<Evidence["control"]> {
  const places = [...printed.matchAll(new RegExp(String.raw`DROVER_${MARKERS.doubt}<((.{1,500}?):\d{1,9})>`, "g"))];
  const doubts = new Set(places.flatMap(([, place = "", file = ""]) => (files.includes(file) ? place : [])));
  return {
    files,
    isDeaf: printed.includes(`DROVER_${MARKERS.deaf}`),
    ...(printed.includes(`DROVER_${MARKERS.broken}`) && { isBroken: true }),
    ...(doubts.size > 0 && { doubts: [...doubts].slice(0, MAX_DOUBTS) }),
  };
}
