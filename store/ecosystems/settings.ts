import { keepKeys } from "./credentials.ts";
import { orUndefined, textAt } from "./disk.ts";

// The parsers are loaded only for a file that exists: every start of a run comes through here.

export async function readToml(path: string): Promise<Record<string, unknown>> {
  const text = textAt(path);
  if (text === "") return {};
  const { parse } = await import("smol-toml");
  return orUndefined(() => parse(text)) ?? {};
}

export async function readYaml(path: string): Promise<unknown> {
  const text = textAt(path);
  if (text === "") return {};
  const { parse } = await import("yaml");
  return orUndefined((): unknown => parse(text));
}

/** The text of a file with only these keys of some settings. Empty if they have none. */
export async function cleanToml(settings: unknown, keys: RegExp): Promise<string> {
  const kept = keepKeys(settings, keys);
  return kept === undefined ? "" : (await import("smol-toml")).stringify(kept);
}

export async function cleanYaml(settings: unknown, keys: RegExp): Promise<string> {
  const kept = keepKeys(settings, keys);
  return kept === undefined ? "" : (await import("yaml")).stringify(kept);
}

export function valueAt(settings: unknown, ...path: string[]): unknown {
  return path.reduce((at, key) => (typeof at === "object" && at !== null ? Reflect.get(at, key) : undefined), settings);
}

/** The last value of a key in a file of `key = value` lines. */
export function lineValue(text: string, key: string): string | undefined {
  return [...text.matchAll(new RegExp(String.raw`^\s*${key}\s*[= ]\s*["']?(.*?)["']?\s*$`, "gm"))].at(-1)?.[1];
}
