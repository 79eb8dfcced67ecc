import type { Lane } from "../api.ts";
import { inTreeOrder } from "./tree.ts";

/** A run's line. A step's column is its number plus `shift`, since a run that shares no steps counts from 0 again. */
export interface Track {
  lane: Lane;
  row: number;
  depth: number;
  shift: number;
  /** The step from which it branches. */
  source?: { track: Track; seq: number };
}

export function tracksOf(lanes: Lane[]): Track[] {
  const byId = new Map(lanes.map((lane) => [lane.run.id, lane]));
  // A fork may be made at a step that its parent only shares, and then hangs from the run that took that step.
  const holderOf = (point: Lane["run"]["parent"]): Lane["run"]["parent"] => {
    const lane = point && byId.get(point.run);
    const above = lane?.run.parent;
    return point && above && point.seq < lane.first ? holderOf({ run: above.run, seq: point.seq }) : point;
  };
  const tracks = new Map<string, Track>();
  const placed = inTreeOrder(lanes, ({ run }) => ({ ...run, parent: holderOf(run.parent) }));
  for (const [row, { item: lane, depth, parent }] of placed.entries()) {
    const track = parent && tracks.get(parent.item.run.id);
    const source = track && { track, seq: lane.run.parent?.seq ?? 0 };
    const shift = source ? source.track.shift + source.seq + 1 - lane.first : 0;
    tracks.set(lane.run.id, { lane, row, depth, shift, source });
  }
  return [...tracks.values()];
}

/** For each track that leads to a run's head, the last step that does. */
export function lineageOf(track: Track | undefined, upTo = track?.lane.run.head ?? 0): Map<Track, number> {
  return new Map(track ? [[track, upTo], ...lineageOf(track.source?.track, track.source?.seq)] : []);
}

export interface Scale {
  xOf(column: number): number;
  columnAt(x: number): number;
}

const LINEAR_COLUMNS = 40;
const MAX_PITCH = 34;

/** Steps are evenly spaced, but a long stretch with no fork or end is squeezed, so that short branches stay in sight. */
export function scaleOf(tracks: Track[], { left, width }: { left: number; width: number }): Scale {
  const landmarks = tracks.flatMap(({ lane, shift }) => [Math.max(shift + lane.first - 1, 0), shift + lane.run.head]);
  const columns = [...new Set([0, ...landmarks])].sort((a, b) => a - b);
  const weigh = (gap: number) =>
    gap <= LINEAR_COLUMNS ? gap : LINEAR_COLUMNS * (1 + Math.log10(gap / LINEAR_COLUMNS));
  let total = 0;
  const weights = columns.map((column, index) => (total += weigh(column - (columns[index - 1] ?? 0))));
  const pitch = Math.min(width / Math.max(total, 1), MAX_PITCH);
  const xs = weights.map((weight) => left + weight * pitch);
  return {
    xOf: (column) => interpolate(column, columns, xs),
    columnAt: (x) => Math.round(interpolate(x, xs, columns)),
  };
}

function interpolate(value: number, from: number[], to: number[]): number {
  const next = from.findIndex((point) => point >= value);
  if (next <= 0) return to.at(next) ?? 0;
  const [a = 0, b = 1, low = 0, high = 0] = [from[next - 1], from[next], to[next - 1], to[next]];
  return low + ((value - a) / (b - a)) * (high - low);
}
