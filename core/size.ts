import { z } from "zod";

const RULE = "expected a size such as 512MB or 8GB";
const POWERS: Record<string, number> = { "": 0, k: 1, m: 2, g: 3, t: 4 };

export const Size = z.union([z.string(), z.number()], { error: RULE }).refine((size) => sizeBytes(size) >= 1, RULE);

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
