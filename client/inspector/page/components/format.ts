import type { RunStatus } from "../../../../core/run/state.ts";
import { hasEnded, hasPassed } from "../../../../core/run/status.ts";

export type Tone = "good" | "bad" | "warn" | "busy" | "quiet";

export function toneOf(status: RunStatus): Tone {
  if (!hasEnded(status)) return status === "running" ? "busy" : "warn";
  if (status === "needs_review") return "warn";
  return hasPassed(status) ? "good" : status === "cancelled" ? "quiet" : "bad";
}

export { shortId } from "../../../../core/text.ts";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function compact(count: number): string {
  return COMPACT.format(Math.round(count));
}

export function dollars(amount: number | undefined): string {
  return amount === undefined ? "–" : `$${amount.toFixed(amount > 0 && amount < 0.1 ? 4 : 2)}`;
}

export function percent(part: number, whole: number): string {
  return whole > 0 ? `${Math.round((100 * part) / whole)}%` : "–";
}

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
] as const;

/** In one unit, so that it fits a narrow column. */
export function span(ms: number): string {
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Number((ms / size).toFixed(ms < 10 * size && size > 1 ? 1 : 0))}${unit}`;
}

export function ago(time: string): string {
  const ms = Date.now() - Date.parse(time);
  return ms < 10_000 ? "just now" : `${span(ms).replace(/\.\d/, "")} ago`;
}

export function clock(time: string): string {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** A script is known by its file's name. */
export function modelName(model: string): string {
  return model.replace(/^script:.*\//, "script:");
}
