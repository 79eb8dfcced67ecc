import { existsSync, realpathSync } from "node:fs";
import { basename, dirname, isAbsolute, join, relative, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { toBytePath } from "../../core/tree.ts";
import { entriesOf } from "../../store/ecosystems/disk.ts";
import { removeTree } from "../../store/files/restore.ts";
import { resolveLinks, statsOf } from "./paths.ts";
import { aliasFor, FETCH_PRELOAD, type Plan, writableOf } from "./plan.ts";
import { DEVICES, type Entry, mayRead, type ReadPolicy } from "./policy.ts";
import type { SandboxSpec } from "./sandbox.ts";

/** What depends on the host alone, and so is worked out once for a policy. */
interface HostPart {
  words: string[];
  /** Absolute, or relative as they were, or as `inWorkspace`, relative to the workspace. */
  pathEntries: { path: string; inWorkspace?: true }[];
}

const hostParts = new WeakMap<ReadPolicy, HostPart>();

interface Layout {
  spec: SandboxSpec;
  root: string;
  policy: ReadPolicy;
  /** Does not exist yet. It stands in for /dev/shm. */
  memoryDirectory: string;
}

/** For native/rules.c, which compares paths as text and so needs them free of links. */
export function planDirectory({ spec, policy, memoryDirectory, ...layout }: Layout): Plan {
  const root = realpathSync.native(layout.root);
  const tmp = realpathSync.native(spec.tmpDirectory);
  const [workspace, home] = [join(root, "workspace"), join(root, "home")];
  const alias = aliasFor(tmp);
  const roots = ["workspace", ...(existsSync(join(root, "git")) ? ["git"] : [])];
  const host = hostParts.get(policy) ?? planHost(spec, policy);
  hostParts.set(policy, host);
  const steps = [
    ["read", root],
    ...roots.flatMap((name) => writableOf(name, spec).map((path) => ["grant", join(root, name), path])),
    ["grant", home, "."],
    ["grant", tmp, "."],
    ["memory", join(realpathSync.native(dirname(memoryDirectory)), basename(memoryDirectory))],
    ...(alias === undefined ? [] : [["alias", alias, tmp]]),
    ...(spec.egress?.hasGrantedHosts ? [["read", FETCH_PRELOAD]] : []),
  ];
  // Root's tar would try to give files to their owners in the archive, which takes a capability.
  const forRoot = process.geteuid?.() === 0 && { TAR_OPTIONS: "--no-same-owner" };
  return {
    identity: [],
    workspace,
    words: [workspace, ...steps.flat(), ...host.words],
    pathEntries: host.pathEntries.map(({ path, inWorkspace }) => (inWorkspace ? join(workspace, path) : path)),
    variables: { HOME: home, TMPDIR: alias ?? tmp, GIT_CEILING_DIRECTORIES: root, ...forRoot },
    fetchPreload: FETCH_PRELOAD,
    alias,
    files: {
      root: layout.root,
      attach: (_pid, ownAddresses) => ({ ownAddresses }),
      detach() {},
      cleanUp: () => removeTree(toBytePath(memoryDirectory)),
    },
  };
}

function planHost(spec: SandboxSpec, policy: ReadPolicy): HostPart {
  const holes = policy.entries.filter(({ kind }) => kind === "hide" || kind === "replace");
  const steps = [
    ...[...DEVICES, "ptmx"].map((name) => ["device", resolveLinks(`/dev/${name}`).path]),
    ["read", "/proc"],
    ...policy.entries.flatMap(({ kind, path }) => (kind === "read" ? readAround(path, holes) : [])),
  ];
  const pathEntries = spec.host.path.split(":").flatMap((entry): HostPart["pathEntries"] => {
    if (!isAbsolute(entry)) return [{ path: entry }];
    const inside = [resolve(entry), resolveLinks(entry).path].find((path) => isWithin(path, spec.workspacePath));
    if (inside !== undefined) return [{ path: relative(spec.workspacePath, inside), inWorkspace: true }];
    // A shell would find a program there, and fail to run it, instead of looking further.
    return mayRead(policy, entry) ? [{ path: entry }] : [];
  });
  return { words: steps.flat(), pathEntries };
}

/** Landlock's rules only grant. A folder with something hidden in it is granted entry by entry. */
function readAround(path: string, allHoles: Entry[]): string[][] {
  const holes = allHoles.filter((hole) => isWithin(hole.path, path));
  if (holes.length === 0) return [["read", path]];
  if (holes.some((hole) => hole.path === path)) return [];
  // The right to list reaches down into hidden folders. The names in the system's own are no secret.
  const mayList = holes.every((hole) => (hole.kind === "hide" && hole.isRootOnly) || statsOf(hole.path)?.isFile());
  const inside = entriesOf(path).flatMap((entry) =>
    entry.isSymbolicLink() ? [] : readAround(join(path, entry.name), holes),
  );
  return mayList ? [["list", path], ...inside] : inside;
}
