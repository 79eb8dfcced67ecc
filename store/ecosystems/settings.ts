import { orUndefined } from "../../core/errors.ts";
import { textAt } from "./disk.ts";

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

/** A password may hold a comma or a quote, which elsewhere ends a URL. */
const URL_IN_TEXT = /\b[a-z][a-z\d+.-]*:\/\/(?:[^\s/"]*@)?[^\s"'<>,|]+/gi;
/** Some hosted registries take a token as a part of the path. A UUID with no such word before it names a feed. */
const TOKEN_IN_PATH =
  /\/((auth|t|token)\/[\w-]{32,}|(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]*[A-Za-z\d]{16}[\w-]*)(?=\/|$)/g;
/** npm's, which ends up in another value when it is pasted after a URL, or appended to a file with no last newline. */
const NPM_LOGIN = /:?_(auth|authToken|password)\s*=\s*[^\s"'<]*/g;
const SECRET_NAME =
  /(token|passw|passphrase|secret|credential|auth|(api|access|private|licen[cs]e)[-_.]?key)[\w.-]*|pass|pwd|login|[._]key/;
/** In an assignment, a call, a block or an option. The colon of a list of paths is none of these. */
const SECRET_SETTING = new RegExp(String.raw`(${SECRET_NAME.source})(["'][,\])]|["']?([=({]|:(?!/)|\s+\S))`, "i");

/** The same text, with every URL in it rid of its user, its password, its query and any token in its path. */
export function withCleanUrls(text: string): string {
  return text.replace(NPM_LOGIN, "").replace(URL_IN_TEXT, (url) => {
    const bare = url.replace(/\/\/.*@(?=[^@]*$)/, (login) => (isScope(login) ? login : "//")).replace(/\?.*/, "");
    return bare.startsWith("file:")
      ? bare
      : bare.replace(/(?<=\/\/[^/]+)\/.*/, (path) => path.replace(TOKEN_IN_PATH, ""));
  });
}

/** The @ of `//host/@scope` ends no login. */
function isScope(login: string): boolean {
  return /^\/\/[^@]*\/@$/.test(login);
}

export function hasSecretUrl(text: string): boolean {
  return withCleanUrls(text) !== text;
}

/** Errs towards yes. */
export function mayHoldCredential(text: string): boolean {
  return SECRET_SETTING.test(text) || hasSecretUrl(text);
}

/**
 * A copy of a file of `key = value` lines and `[sections]`, with only these keys. What is not known to be harmless is
 * left out.
 */
export function keepLines(text: string, keys: RegExp): string {
  let isKept = false;
  const lines = text.split(/\r\n?|\n/).filter((line) => {
    const isContinued = /^\s+[a-z+]+:\/\/|^\s+[^=:#;]+$/.test(line);
    if (!isContinued) isKept = /^\[[\w.-]+\]\s*$/.test(line) || keys.test(keyOf(line));
    return isKept;
  });
  return lines.map((line) => `${withCleanUrls(line)}\n`).join("");
}

function keyOf(line: string): string {
  return /^\s*"?([^\s=:"]+(?::registry)?)"?(?:\[\])?\s*[=:\s]/.exec(line)?.[1] ?? "";
}

/** The same for parsed settings. A table is kept if one of its own keys is. `keys` sees a path such as `a.b`. */
export function keepKeys(value: unknown, keys: RegExp, path = ""): unknown {
  if (Array.isArray(value)) {
    const items = value.map((item) => keepKeys(item, keys, path)).filter((item) => item !== undefined);
    return items.length > 0 ? items : undefined;
  }
  if (typeof value === "object" && value !== null) {
    const kept = Object.entries(value)
      .map(([key, item]) => [key, keepKeys(item, keys, path === "" ? key : `${path}.${key}`)] as const)
      .filter(([, item]) => item !== undefined);
    return kept.length > 0 ? Object.fromEntries(kept) : undefined;
  }
  if (!keys.test(path)) return undefined;
  return typeof value === "string" ? withCleanUrls(value) : value;
}

export function urlsIn(text: string): string[] {
  return withCleanUrls(text).match(URL_IN_TEXT) ?? [];
}
