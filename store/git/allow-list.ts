import { toBytePath } from "../../core/tree.ts";
import { lastOf, type Setting, splitKey } from "./config.ts";
import { hasSecretArgument, redactUrls } from "./redact.ts";

/** Names by section. `section.*` is any subsection of it, and `*` alone any name. */
type Names = Record<string, string>;

/** Settings that hold no credential but in a URL, and that make git run nothing. */
const INERT: Names = {
  core:
    "repositoryformatversion bare worktree filemode symlinks ignorecase precomposeunicode logallrefupdates " +
    "sharedrepository sparsecheckout sparsecheckoutcone splitindex autocrlf eol safecrlf checkroundtripencoding " +
    "whitespace quotepath abbrev commentchar commentstring compression bigfilethreshold",
  extensions: "*",
  index: "version sparse skiphash",
  user: "name email",
  author: "name email",
  committer: "name email",
  init: "defaultbranch defaultobjectformat defaultrefformat",
  i18n: "commitencoding logoutputencoding",
  remote: "pushdefault",
  "remote.*": "url pushurl fetch push tagopt mirror prune promisor partialclonefilter lfsurl",
  "url.*": "insteadof pushinsteadof",
  branch: "sort autosetupmerge autosetuprebase",
  "branch.*": "remote pushremote merge rebase",
  submodule: "active recurse",
  "submodule.*": "url active branch ignore update",
  pull: "rebase ff",
  push: "default",
  checkout: "defaultremote",
  commit: "cleanup",
  merge: "conflictstyle ff renamelimit directoryrenames",
  "merge.*": "name recursive",
  diff: "algorithm context renames renamelimit submodule ignoresubmodules",
  "diff.*": "xfuncname wordregex binary",
  apply: "whitespace ignorewhitespace",
  status: "showuntrackedfiles",
  log: "date decorate",
  format: "pretty",
  pretty: "*",
  grep: "patterntype",
  tag: "sort",
  versionsort: "suffix",
  gc: "auto pruneexpire",
  lfs: "repositoryformatversion url fetchinclude fetchexclude",
  "filter.*": "required",
  annex: "uuid version",
  "gitflow.*": "*",
};

/** Settings that name a program, or let git run one. */
const PROGRAMS: Names = {
  core: "hookspath",
  "filter.*": "clean smudge process",
  "diff.*": "textconv",
  "merge.*": "driver",
  "lfs.*": "clean smudge priority",
  alias: "*",
  protocol: "allow",
  "protocol.*": "allow",
};

const SWITCH = /^(true|false|yes|no|on|off)$/i;
/** Switches that need a key, a daemon or the user's own inodes, and those of what is left out anyway. */
const UNWANTED_SWITCH =
  /^(include|includeif|credential|http|maintenance|safe)\.|gpgsign$|^core\.(fsmonitor|trustctime)$|^tag\.forcesignannotated$|signatures?$/;

/** Filters that take their orders from git alone, and so run none of a work tree's code. */
const KNOWN_FILTER =
  /^"?(?:[^"]*\/)?(git-(?:lfs|crypt))"? ((?:clean|smudge|filter-process)(?: (?:--skip|--key-name=[\w-]+|--|%f))*)$/;

/** In the agent's home. By its name, it is a known filter, so a checkout gets the real one back. */
export const CRYPT_STAND_IN = ".config/git/crypt/git-crypt";

function isAmong(names: Names, key: string): boolean {
  const { section, subsection, name } = splitKey(key);
  const group = subsection === undefined ? section : `${section}.*`;
  return Object.hasOwn(names, group) && (names[group] ?? "").split(" ").some((each) => each === name || each === "*");
}

function isInert({ key, value }: Setting): boolean {
  return isAmong(INERT, key) && !value.startsWith("!");
}

function redacted({ key, value }: Setting): Setting {
  const { section, subsection, name } = splitKey(key);
  return {
    key: subsection === undefined ? key : `${section}.${redactUrls(subsection)}.${name}`,
    value: redactUrls(value),
  };
}

/** What git in a sandbox gets of the user's settings. `home` is the user's, for which `~` stands in a command. */
export function sandboxSettings(settings: Setting[], home: string): Setting[] {
  const kept = settings.flatMap((setting): Setting | [] => {
    const { key, value } = setting;
    // No key is there, but a granted host can be reached over HTTP.
    if (/^url\.(?!https?:|file:|\/).*insteadof$/.test(key) && /^https?:/.test(value)) return [];
    if (isInert(setting)) return redacted(setting);
    if (!isAmong(PROGRAMS, key)) return SWITCH.test(value) && !UNWANTED_SWITCH.test(key) ? redacted(setting) : [];
    if (key.startsWith("alias.")) return value.startsWith("!") || hasSecretArgument(value) ? [] : redacted(setting);
    const crypt = key.startsWith("filter.") && cryptArguments(value);
    if (crypt) return { key, value: `"$HOME/${CRYPT_STAND_IN}" ${crypt.join(" ")}` };
    // Without the key it would fail on every older version, and take `git log -p` with it.
    if (/\bgit-crypt"? diff\b/.test(value)) return [];
    const needsSecret =
      hasSecretArgument(value) || (key.startsWith("filter.crypt.") && lastOf(settings, "transcrypt.password"));
    const command = value.replace(/(?<=^|[\s"'=])(~|\$HOME|\$\{HOME\})(?=\/)/g, () => toBytePath(home));
    return redacted({ key, value: needsSecret ? "false" : command });
  });
  return [...kept, ...requirements(kept)];
}

/** Where a filter that is not required fails, git writes the stored form, which would then replace the user's file. */
export function requirements(settings: Setting[]): Setting[] {
  const filters = new Set(settings.flatMap(({ key }) => /^filter\..+(?=\.(smudge|process)$)/.exec(key)?.[0] ?? []));
  return [...filters].flatMap((filter) => {
    const [clean, smudge, process, required] = ["clean", "smudge", "process", "required"].map(
      (name) => lastOf(settings, `${filter}.${name}`)?.value,
    );
    const isTwoWay = process || (clean && smudge && smudge !== "cat");
    return isTwoWay && required !== "true" ? { key: `${filter}.required`, value: "true" } : [];
  });
}

/** What git on the host may have of settings that an agent could write. */
export function hostSettings(settings: Setting[]): Setting[] {
  return settings.flatMap((setting) => {
    if (isInert(setting)) return redacted(setting);
    const value = /^filter\..+\.(clean|smudge|process)$/.test(setting.key) && knownFilter(setting.value);
    return value ? { key: setting.key, value } : [];
  });
}

/** The command as it is safe to run on the host, with its program from PATH, if it is LFS's or git-crypt's. */
export function knownFilter(command: string): string | undefined {
  return KNOWN_FILTER.test(command) ? command.replace(KNOWN_FILTER, "$1 $2") : undefined;
}

/** Undefined unless this filter is git-crypt. */
export function cryptArguments(command: string): string[] | undefined {
  const [program, ...args] = knownFilter(command)?.split(" ") ?? [];
  return program === "git-crypt" ? args : undefined;
}
