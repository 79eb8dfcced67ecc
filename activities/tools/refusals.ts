import { type Grants, isWithin, writablePaths } from "../../core/grants.ts";
import type { Site } from "../../core/run.ts";
import { oneLine } from "../../core/text.ts";

const WRITE_REFUSED = /read-only file system|EROFS/i;
const REFUSED = /permission denied|operation not permitted|EACCES|EPERM/i;
const MISSING = /no such file|ENOENT/i;
const ABSOLUTE_PATH = /(?<![\w.~/])\/[^\s:'"`,)]+/g;
/** What every sandbox can read, so that a file missing there is really missing. */
const ALWAYS_VISIBLE = ["usr", "bin", "sbin", "lib", "lib64", "etc", "opt", "dev", "proc", "sys", "drover"];

/**
 * The kernel refuses with a bare error number. This reads a failure's messages, and names the grant that would have
 * allowed it. It never looks at the host's files, so it tells the agent nothing about them.
 */
export function explainRefusals(output: string, grants: Grants, { workspacePath, host }: Site): string[] {
  const writable = writablePaths(grants);
  const visible = [
    ...ALWAYS_VISIBLE,
    workspacePath,
    ...(grants.read ?? []),
    ...host.path.split(":").filter((path) => path.startsWith("/")),
  ];
  const explanations = new Set<string>();
  for (const line of output.slice(-20_000).split("\n")) {
    const paths = line.match(ABSOLUTE_PATH) ?? [];
    const outside = paths.findLast((path) => !visible.some((root) => isWithin(root, path)) && !isScratch(path, line));
    if (WRITE_REFUSED.test(line) || (REFUSED.test(line) && writable !== undefined && outside === undefined)) {
      const isInWorkspace =
        paths.length === 0 ||
        paths.some((path) => isWithin(workspacePath, path)) ||
        /(^|\s)['"‘]?\.?\w[^\s:]*['"’]?: /.test(line);
      explanations.add(isInWorkspace && writable ? notWritable(writable) : NOTHING_OUTSIDE);
    } else if (outside !== undefined && (REFUSED.test(line) || MISSING.test(line))) {
      explanations.add(
        `${oneLine(outside, 200)} is outside the sandbox. The task's grants.read would let it be read; nothing outside the workspace can be written.`,
      );
    }
  }
  return [...explanations].slice(0, 3);
}

/** The sandbox has a /tmp of its own, where a missing file is no news. */
function isScratch(path: string, line: string): boolean {
  return /^\/tmp\/[^/]*$/.test(path) && !REFUSED.test(line);
}

const NOTHING_OUTSIDE =
  "The sandbox refused a write. No grant allows one outside the workspace, the home directory and TMPDIR.";

function notWritable(writable: string[]): string {
  const allowed = writable.length === 0 ? "This run is read-only" : `Only these may be written: ${writable.join(", ")}`;
  return `The sandbox refused a write. ${allowed}. The task's grants.write would allow more of the workspace.`;
}
