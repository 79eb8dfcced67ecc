import { knownFilter, requirements } from "./allow-list.ts";
import type { Setting } from "./config.ts";

/** A repository's `.gitattributes` picks these, and even one on PATH may load code from the folder that it runs in. */
const DRIVERS: [key: RegExp, off: string][] = [
  [/^filter\..+\.(clean|smudge|process)$/, ""],
  [/^diff\..+\.textconv$/, "cat"],
  [/^merge\..+\.driver$/, "git merge-file %A %O %B"],
];

/** Git runs these at the top of the work tree. Where nothing plain can take the place of one, it fails aloud. */
const COMMANDS: [key: RegExp, off: string][] = [
  [/^(core\.pager|pager\..+|interactive\.difffilter)$/, "cat"],
  [/^(core|sequence)\.editor$/, "vi"],
  [/^core\.sshcommand$/, "ssh"],
  [/^credential\.(.+\.)?helper$/, ""],
  [/^alias\./, "!false"],
  [/^(core\.askpass|diff\.external)$|(cmd|command|\.program)$/, "false"],
  [/^(difftool|mergetool|browser|man|lfs)\..+\.(path|clean|smudge)$/, "false"],
];

/** A program that is named by a relative path, a word that starts with `./`, or an argument that names a script. */
const RELATIVE_PATH = new RegExp(
  [
    /(^!?|[;&|({]|\b(\w*sh|python[\d.]*|node|perl|ruby|php|exec|env|source) )\s*["']?[\w.@+-]+\//,
    /(^|[\s"'=!])\.\.?\//,
    /[\s=]["']?[\w.@+][\w.@+/-]*\.(\w*sh|py|[cm]?[jt]s|rb|pl|php|jar)\b/,
    /\$\{?PWD|--show-toplevel/,
  ]
    .map(({ source }) => source)
    .join("|"),
);

/**
 * Settings for a repository among the agent's files. They take the place of those of the user's global ones by which git
 * would run one of those files.
 */
export function overridesFor(globalSettings: Setting[]): Setting[] {
  const overrides = globalSettings.flatMap((setting): [string, string][] => {
    const value = overrideOf(setting);
    return value === undefined ? [] : [[setting.key, value]];
  });
  const turnedOff = globalSettings.filter((setting) => overrideOf(setting) === "");
  return [...[...new Map(overrides)].map(([key, value]) => ({ key, value })), ...requirements(turnedOff)];
}

function overrideOf({ key, value }: Setting): string | undefined {
  const isAbsolute = /^(\/|~|%\(prefix\))/.test(value);
  if (key === "core.hookspath") return isAbsolute ? undefined : "/dev/null";
  if (key === "core.fsmonitor") return /^(true|false|yes|no|on|off|[01]|)$/i.test(value) ? undefined : "false";
  const offIn = (table: [RegExp, string][]) => table.find(([pattern]) => pattern.test(key))?.[1];
  const driverOff = offIn(DRIVERS);
  const known = driverOff === undefined ? undefined : knownFilter(value);
  if (driverOff !== undefined && known === undefined) return driverOff;
  if (!RELATIVE_PATH.test(value) || (key.startsWith("alias.") && !value.startsWith("!"))) return undefined;
  return known ?? offIn(COMMANDS);
}
