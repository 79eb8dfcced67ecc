import { isAbsolute, resolve } from "node:path";
import { execa } from "execa";
import { LRUCache } from "lru-cache";
import { RefusedError, UsageError } from "../../core/errors.ts";
import { ancestorsOf, isWithin, outermost } from "../../core/paths.ts";
import type { Site } from "../../core/run/run.ts";
import { readProblem } from "../../core/sandbox/grants.ts";
import { readSettingsIn } from "../../store/git/config.ts";
import { filesWithCredentials } from "../../store/git/redact.ts";
import { type Resolved, resolveLinks, statsOf } from "./paths.ts";
import type { SandboxSpec } from "./sandbox.ts";
import { findToolchains } from "./toolchains.ts";

export const DEVICES = ["null", "zero", "full", "random", "urandom", "tty"];
/** A toolchain that the user installs shows up after this long. */
const POLICY_LIFETIME_MS = 60_000;

/** Readable in every sandbox, where they exist. */
export const SYSTEM_FOLDERS = [
  "/usr",
  "/bin",
  "/sbin",
  "/lib",
  "/lib32",
  "/lib64",
  "/etc",
  "/opt",
  "/nix/store",
  "/sys/devices/system/cpu",
];

/** A place on the host, free of links, and what a sandbox has there. "replace" marks the original of the run's files. */
export type Entry = { path: string } & (
  | { kind: "read" }
  | { kind: "hide"; isRootOnly?: boolean }
  | { kind: "replace"; name: string }
  | { kind: "link"; destination: string }
);

/** What a sandbox may read of the host. */
export interface ReadPolicy {
  /** Outer ones first. Each overrides the one around it. */
  entries: Entry[];
  /** Variables that its toolchains need. */
  environment: Record<string, string>;
}

/** Working a policy out takes longer than opening a sandbox, and a run opens many. */
export class PolicyCache {
  readonly #policies = new LRUCache<string, ReadPolicy>({ max: 1000, ttl: POLICY_LIFETIME_MS });

  constructor(
    private readonly alwaysHidden: string[],
    private readonly remappedFolders: string[],
  ) {}

  async get(spec: SandboxSpec): Promise<ReadPolicy> {
    const { files, workspacePath, gitPath, host, hiddenPaths, readable, environment } = spec;
    const paths = [workspacePath, gitPath, host.path, host.home, hiddenPaths, readable];
    const provided = [environment?.readable, environment?.hidden, environment?.toolchains];
    const key = JSON.stringify([files.type, paths, provided]);
    const known = this.#policies.get(key);
    if (known) return known;
    const rootOnlyPaths = await findRootOnlyPaths(files.type === "overlay" ? this.remappedFolders : []);
    const hidden = [...hiddenPaths, ...this.alwaysHidden, ...(await privateGitConfigs(host))];
    const policy = makePolicy({ ...spec, hiddenPaths: hidden }, rootOnlyPaths);
    this.#policies.set(key, policy);
    return policy;
  }
}

export function mayRead({ entries }: ReadPolicy, path: string): boolean {
  const real = resolveLinks(path).path;
  return entries.findLast((entry) => isWithin(real, entry.path))?.kind === "read";
}

function makePolicy(spec: SandboxSpec, rootOnlyPaths: string[]): ReadPolicy {
  const { workspacePath, gitPath, host, environment, readable = [] } = spec;
  const hiddenPaths = [...spec.hiddenPaths, ...(environment?.hidden ?? [])];
  const originals = [
    original("workspace", workspacePath),
    ...(gitPath === undefined ? [] : [original("git", gitPath)]),
  ];
  const workspacePaths = originals.map(({ path }) => path);
  const home = resolveLinks(resolve(host.home)).path;
  const toolchains = findToolchains({ path: host.path, home, workspacePaths, environment });
  const system = realFolders(SYSTEM_FOLDERS);
  const granted = readable.map(resolveReadable);
  const links = [...SYSTEM_FOLDERS.map(resolveLinks), toolchains, ...granted].flatMap((found) => found.links);
  // What lies around a workspace in a private folder is private too, and root's commands could not pass through it.
  const privateFolders = [home, ...workspacePaths.flatMap(ancestorsOf).filter(isClosedToOthers)].filter(
    (folder) => !system.includes(folder) && !granted.some(({ path }) => isWithin(folder, path)),
  );

  const hidden = [
    ...hiddenPaths.map((path): Entry => ({ kind: "hide", path: resolveLinks(resolve(path)).path })),
    ...rootOnlyPaths.map((path): Entry => ({ kind: "hide", path, isRootOnly: true })),
  ];
  const readPaths = [...system, ...toolchains.paths, ...granted.map(({ path }) => path)];
  const shown = [
    ...readPaths.map((path): Entry => ({ kind: "read", path })),
    ...links.map((link): Entry => ({ kind: "link", ...link })),
  ].filter(({ path }) => !hidden.some((folder) => isWithin(path, folder.path)));
  const entries = [...originals, ...shown, ...privateFolders.map((path): Entry => ({ kind: "hide", path })), ...hidden];
  return { entries: arrange(entries), environment: toolchains.environment };
}

function resolveReadable(path: string): Resolved {
  if (!isAbsolute(path)) throw new UsageError(`A readable path must be absolute, and ${path} is not.`);
  const resolved = resolveLinks(path);
  const problem = readProblem(resolved.path);
  if (problem !== undefined) throw new UsageError(problem);
  return resolved;
}

function original(name: string, path: string): Entry {
  const isReserved = ["/tmp", "/usr", "/etc", "/drover"].includes(resolve(path)) || resolve(path) === "/";
  if (!isAbsolute(path) || isReserved || isWithin(path, "/proc")) {
    throw new UsageError(`${path} cannot be a workspace: the sandbox needs that place. Use a project's own folder.`);
  }
  return { kind: "replace", name, path: resolve(path) };
}

function isClosedToOthers(path: string): boolean {
  const stats = statsOf(path);
  return stats !== undefined && (stats.mode & 0o001) === 0;
}

/** Puts outer entries before inner ones, and leaves out what the entry around it makes needless. */
function arrange(entries: Entry[]): Entry[] {
  const placed = new Map<string, Entry>();
  for (const entry of entries.toSorted((a, b) => a.path.length - b.path.length)) {
    const ancestors = entry.path === "/" ? [] : ancestorsOf(entry.path);
    const around = ancestors.map((path) => placed.get(path)?.kind).findLast((kind) => kind !== undefined);
    if (!placed.has(entry.path) && isNeeded(entry, around)) placed.set(entry.path, entry);
  }
  return [...placed.values()];
}

function isNeeded(entry: Entry, around: Entry["kind"] | undefined): boolean {
  if (entry.kind === "replace") return true;
  if (entry.kind === "hide") return around === "read";
  return around === undefined || around === "hide";
}

/**
 * This machine's git settings that must be hidden, such as an `/etc/gitconfig` with a token. The others stay in view,
 * since git fails on a file that it may not read, and a test suite may clear GIT_CONFIG_SYSTEM.
 */
export async function privateGitConfigs(host: Site["host"]): Promise<string[]> {
  return filesWithCredentials(await readSettingsIn("/", { PATH: `${host.path}:/usr/bin:/bin`, HOME: host.home }));
}

const searches = new Map<string, Promise<string[]>>();

/** The folders that these paths lead to, without those that lie inside another. */
export function realFolders(paths: string[]): string[] {
  const existing = paths.map(resolveLinks).filter(({ stats }) => stats?.isDirectory() === true);
  return outermost(existing.map(({ path }) => path));
}

/**
 * A command of a root worker owns root's files. The launcher takes that ownership away where the kernel lets it;
 * in the other system folders, what is not for everyone to read has to be found and hidden.
 */
function findRootOnlyPaths(remappedFolders: string[]): Promise<string[]> {
  if (process.geteuid?.() !== 0) return Promise.resolve([]);
  // The search reads all of /usr, and a worker starts a launcher for its probe and then another.
  const key = remappedFolders.join("\0");
  const search =
    searches.get(key) ??
    findPrivatePaths(realFolders(SYSTEM_FOLDERS).filter((path) => !remappedFolders.includes(path)));
  searches.set(key, search);
  search.catch(() => searches.delete(key));
  return search;
}

/** What not everyone may read in these folders. Whoever owns a folder, root may own a file in it. */
export async function findPrivatePaths(folders: string[]): Promise<string[]> {
  if (folders.length === 0) return [];
  const isPrivate = ["(", "-type", "d", "!", "-perm", "-005", "-o", "!", "-perm", "-004", ")"];
  const result = await execa("find", [...folders, ...isPrivate, "-prune", "-print0"], { reject: false });
  // Exit code 1 is for a file that vanished, or a folder that no command could read either.
  if (result.exitCode !== 0 && result.exitCode !== 1) {
    throw new RefusedError(
      `Cannot list the files that only root may read, to hide them: ${result.shortMessage}\n` +
        "Install `find`, or run Drover as an ordinary user.",
    );
  }
  return result.stdout.split("\0").filter((path) => path !== "");
}
