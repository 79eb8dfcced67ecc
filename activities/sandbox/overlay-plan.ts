import { basename, dirname, join } from "node:path";
import { ancestorsOf } from "../../core/paths.ts";
import { AGENT_ID, CANONICAL_HOME as HOME } from "../../core/sandbox/environment.ts";
import { FETCH_PRELOAD, type Plan, writableOf } from "./plan.ts";
import { DEVICES, type Entry, type ReadPolicy } from "./policy.ts";
import type { OverlayFiles, SandboxSpec } from "./types.ts";

const HOST_NAME = "drover";
const SHOWN_PRELOAD = "/drover/proxy-fetch.cjs";

const FIXED_STEPS = [
  ["branch", "home", HOME],
  ["devices", "/dev"],
  ...DEVICES.map((name) => ["device", `/dev/${name}`]),
  ["terminals", "/dev/pts"],
  ["memory", "/dev/shm"],
  ["link", "/dev", "ptmx", "pts/ptmx"],
  ["link", "/dev", "fd", "/proc/self/fd"],
  ...["stdin", "stdout", "stderr"].map((name, fd) => ["link", "/dev", name, `/proc/self/fd/${fd}`]),
  ["link", "/var", "tmp", "/tmp"],
];

const GENERATED_FILES = {
  "/etc/passwd": `agent:x:${AGENT_ID}:${AGENT_ID}::${HOME}:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n`,
  "/etc/group": `agent:x:${AGENT_ID}:\nnogroup:x:65534:\n`,
  "/etc/hosts": `127.0.0.1 localhost ${HOST_NAME}\n::1 localhost\n`,
};

/** For native/mounts.c. */
export function planOverlay(spec: SandboxSpec, files: OverlayFiles, policy: ReadPolicy): Plan {
  const { upperDirectory, workDirectory, lowerDirectories } = files;
  const steps = [
    ["overlay", upperDirectory, workDirectory, String(lowerDirectories.length), ...lowerDirectories],
    ["write", spec.tmpDirectory, "/tmp"],
    ...FIXED_STEPS,
    ...(spec.egress?.hasGrantedHosts ? [["show", FETCH_PRELOAD, SHOWN_PRELOAD]] : []),
    ...pinnedInTmp(policy.entries).map((folder) => ["folder", folder]),
    ...policy.entries.flatMap((entry) => stepsFor(entry, spec)),
    ...Object.entries(GENERATED_FILES).map(([path, text]) => ["text", path, text]),
  ];
  return {
    identity: [String(AGENT_ID), HOST_NAME],
    workspace: spec.workspacePath,
    words: [spec.workspacePath, ...steps.flat()],
    // Inside, an entry that is relative or lies in the workspace leads to the branch's files.
    pathEntries: spec.host.path.split(":"),
    variables: { HOME, TMPDIR: "/tmp" },
    fetchPreload: SHOWN_PRELOAD,
  };
}

/** A command could rename a plain folder of /tmp, and with it everything that is mounted below. */
function pinnedInTmp(entries: Entry[]): string[] {
  const folders = entries.flatMap(({ path }) => (path.startsWith("/tmp/") ? ancestorsOf(path).slice(1, 2) : []));
  return [...new Set(folders)].filter((folder) => !entries.some(({ path }) => path === folder));
}

function stepsFor(entry: Entry, spec: SandboxSpec): string[][] {
  switch (entry.kind) {
    case "branch": {
      const { name, path } = entry;
      const writable = writableOf(name, spec);
      if (writable.includes(".")) return [["branch", name, path]];
      return [["sealed", name, path], ...writable.map((part) => ["grant", name, part, join(path, part)])];
    }
    case "link":
      return [["link", dirname(entry.path), basename(entry.path), entry.destination]];
    case "read":
    case "hide":
      return [[entry.kind, entry.path]];
  }
}
