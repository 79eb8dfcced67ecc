import { z } from "zod";

const SIZE_RULE = "expected a size such as 512MB or 8GB";
const POWERS: Record<string, number> = { "": 0, k: 1, m: 2, g: 3, t: 4 };

export const Size = z
  .union([z.string(), z.number()], { error: SIZE_RULE })
  .refine((size) => sizeBytes(size) >= 1, SIZE_RULE);

/** Units are powers of 1,024, with or without the `i`. NaN for text that is no size. */
export function sizeBytes(size: string | number): number {
  const [, count, unit = ""] = /^(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?$/.exec(String(size).toLowerCase()) ?? [];
  return Math.floor(Number(count) * 1024 ** (POWERS[unit] ?? NaN));
}

export function formatSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const count = bytes / 1024 ** power;
  return `${Number(count.toFixed(count < 10 ? 1 : 0))} ${["bytes", "KB", "MB", "GB", "TB"][power]}`;
}

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?/g;
const DURATION_RULE = "expected a duration such as 90s, 10m or 1h30m, or a number of seconds";

export type Duration = string | number;

export const Duration = z
  .union([z.string(), z.number()], { error: DURATION_RULE })
  .refine((duration) => durationMs(duration) > 0, DURATION_RULE);

/** NaN for text that is no duration. */
export function durationMs(duration: Duration): number {
  if (typeof duration === "number" || /^\d+$/.test(duration)) return Number(duration) * 1000;
  if (duration.replace(PART, "") !== "") return NaN;
  return [...duration.matchAll(PART)].reduce(
    (sum, [, count, unit = ""]) => sum + Number(count) * (UNIT_MS[unit] ?? NaN),
    0,
  );
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(1))}s`;
  const minutes = Math.floor(ms / 60_000);
  const [large, small] =
    minutes < 60
      ? [`${minutes}m`, `${Math.floor(ms / 1000) % 60}s`]
      : [`${Math.floor(minutes / 60)}h`, `${minutes % 60}m`];
  return small.startsWith("0") ? large : large + small;
}
