import { type Dirent, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { join } from "node:path";
import { orUndefined } from "../../core/errors.ts";

// A cache or a setting that cannot be read is one that the user's own tools do without, so none of these throws.

/** Above any lock file. */
const MAX_TEXT_BYTES = 64 * 1024 * 1024;

export function entriesOf(folder: string): Dirent[] {
  return orUndefined(() => readdirSync(folder, { withFileTypes: true })) ?? [];
}

export function namesIn(folder: string): string[] {
  return entriesOf(folder).map(({ name }) => name);
}

export function realPathOf(path: string): string | undefined {
  return orUndefined(() => realpathSync.native(path));
}

/** Empty for anything but a file of at most this size. */
export function textAt(path: string, maxBytes = MAX_TEXT_BYTES): string {
  const stats = orUndefined(() => statSync(path));
  const isText = stats?.isFile() === true && stats.size <= maxBytes;
  return (isText && orUndefined(() => new TextDecoder().decode(readFileSync(path)))) || "";
}

/** The paths below a folder, relative to it, whose names match these patterns one level after another. */
export function glob(folder: string, ...levels: (string | RegExp)[]): string[] {
  const [level, ...rest] = levels;
  if (level === undefined) return [""];
  return namesIn(folder)
    .filter((name) => (typeof level === "string" ? name === level : level.test(name)))
    .flatMap((name) => glob(join(folder, name), ...rest).map((below) => join(name, below)));
}

export function byVersion(a: string, b: string): number {
  return a.localeCompare(b, "en", { numeric: true });
}

export const ANY = /./;

/** The first group of each match. */
export function captures(text: string, pattern: RegExp): string[] {
  return [...text.matchAll(pattern)].flatMap((match) => match[1] ?? []);
}
