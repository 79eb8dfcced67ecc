import { dirname, isAbsolute, resolve } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type Site, startPath } from "../../core/run/run.ts";
import type { ToolOutcome } from "../../core/run/tool-call.ts";
import { grantedHosts, type Grants, readablePaths, writablePaths } from "../../core/sandbox/grants.ts";
import { namesMetadataService } from "../../core/sandbox/hosts.ts";
import { grantFlags, type Needs } from "../../core/sandbox/obstacles.ts";
import { oneLine } from "../../core/text.ts";
import { isPrivatePath } from "../../store/import/secrets.ts";
import { CANNOT_EXECUTE } from "../sandbox/native-sandbox.ts";
import { resolveLinks } from "../sandbox/paths.ts";
import { SYSTEM_FOLDERS } from "../sandbox/policy.ts";
import type { StepContext } from "../step/context.ts";
import { siteOf } from "../workspace/site.ts";

interface Circumstances {
  grants: Grants;
  site: Site;
  /** Each back end refuses with other error numbers. Unknown until the baseline. */
  confinement: { backend: string; mechanisms: string[] } | null;
  exitCode?: number;
}

interface Explanation {
  text: string;
  /** The path that a grant would let it read. */
  read?: string;
}

const ERRORS = {
  "read-only file system": "EROFS",
  "permission denied": "EACCES",
  "operation not permitted": "EPERM",
  "no such file or directory": "ENOENT",
} as const;
const ERROR = `(?<error>${Object.keys(ERRORS).join("|")})`;
const QUOTED = `['‘"\`](?<path>[^'’"]+)['’"]`;

/** How programs report a failed call. A database's or a server's "permission denied" has none of these forms. */
const FORMS = [
  String.raw`\bE[A-Z]+: ${ERROR}, \w+ (?:'[^']*' -> )?${QUOTED}`, // Node
  String.raw`\[Errno \d+\] ${ERROR}: (?:'[^']*' -> )?${QUOTED}`, // Python
  String.raw`\b(?:open|mkdir|remove|chmod) (?<path>\S+): ${ERROR}`, // Go
  String.raw`(?<path>\S+) \(${ERROR}\)`, // Java
  String.raw`${QUOTED}(?: for \w+)?: ${ERROR}$`, // coreutils, git
  String.raw`(?:^|: |create |open |file )(?<path>[^\s:]+): ${ERROR}$`, // perror
  String.raw`${ERROR} \(os error \d+\)`, // Rust
  String.raw`: (?<error>read-only file system)$`,
].map((form) => new RegExp(form, "i"));

const ONLY_READS = /^(cat|head|tail|grep|find|ls|du): |for reading/;
const MAX_LINES = 200;
const MAX_LINE_LENGTH = 500;

const NOTHING_OUTSIDE = { text: "No grant allows writing outside the workspace, the home directory and TMPDIR." };

const MAX_REFUSALS = 5;
const NO_REGISTRY = "Packages cannot be fetched. The task's owner can allow that with --registries.";

/** What the sandbox refused a step, in words for the model and as grants for the owner. */
export async function refusalsOf(
  { draft, position, outside, worker }: StepContext,
  result: ToolOutcome,
): Promise<Pick<ToolOutcome, "refusals" | "needs">> {
  const { grants = {} } = await draft.task();
  const { text, exitCode, isError } = result;
  const isUnexplained =
    result.fate === undefined && result.refusals === undefined && (isError || Boolean(result.stderr));
  const circumstances = { grants, site: siteOf(position.run.spec), confinement: draft.state.confinement, exitCode };
  const files = isUnexplained ? explainRefusals(text, circumstances) : [];
  const lacksPackage =
    isError &&
    grantedHosts(grants).length === 0 &&
    (await import("../../store/ecosystems/environment.ts")).missingPackageIn(text) !== undefined;
  const refusals = firstFew([
    ...(result.refusals ?? []),
    ...(lacksPackage ? [NO_REGISTRY] : []),
    ...outside.connections.map(({ refusal }) => refusal),
    ...files.map((file) => file.text),
  ]);
  const asked: Needs = {
    registries: lacksPackage || undefined,
    network: firstFew(outside.connections.map(({ missingRule }) => missingRule)),
    read: firstFew(files.map(({ read }) => read)),
  };
  const { needs } = withoutPrivate(asked, { user: circumstances.site.host.home, drover: worker.settings.home });
  return { refusals, needs: grantFlags(needs) === "" ? undefined : needs };
}

function firstFew(items: (string | undefined)[]): string[] | undefined {
  const distinct = [...new Set(items)].filter((item) => item !== undefined);
  return distinct.length > 0 ? distinct.slice(0, MAX_REFUSALS) : undefined;
}

/**
 * The kernel refuses with a bare error number. This reads a failure's messages, and names the grant that would have
 * allowed it. It never looks at the host's files, so it tells the agent nothing about them.
 */
export function explainRefusals(output: string, circumstances: Circumstances): Explanation[] {
  const lines = output.split("\n").slice(-MAX_LINES);
  const explanations = lines.flatMap((line) => explain(line.slice(-MAX_LINE_LENGTH).trim(), circumstances) ?? []);
  return [...new Map(explanations.map((each) => [each.text, each])).values()].slice(0, 3);
}

function explain(line: string, circumstances: Circumstances): Explanation | undefined {
  const { grants, site, confinement, exitCode } = circumstances;
  const failure = failureIn(line);
  if (failure === undefined) return undefined;
  const path = resolve(startPath(site), failure.path);
  const isInWorkspace = !isAbsolute(failure.path) || isWithin(path, site.workspacePath);
  const writable = writablePaths(grants);
  if (failure.code === "EROFS") return isInWorkspace && writable ? notWritable(writable) : NOTHING_OUTSIDE;

  const isOverlay = confinement?.backend !== "directory";
  const isRefusal = failure.code === (confinement?.mechanisms.includes("seatbelt") ? "EPERM" : "EACCES");
  if (!isInWorkspace && !isVisible(path, circumstances)) {
    // Only an overlay hides that a file exists. Every sandbox has a /tmp of its own.
    const mayBeHidden = failure.code === "ENOENT" && (isOverlay || isWithin(path, "/tmp"));
    return isRefusal || mayBeHidden ? notVisible(path) : undefined;
  }
  if (isOverlay || !isRefusal || exitCode === CANNOT_EXECUTE || ONLY_READS.test(line)) return undefined;
  if (!isInWorkspace) return isScratch(path, site) ? undefined : NOTHING_OUTSIDE;
  const isGranted = writable?.some((granted) => isWithin(path, resolve(site.workspacePath, granted))) ?? true;
  return isGranted ? undefined : notWritable(writable ?? []);
}

function failureIn(line: string): { code: string | undefined; path: string } | undefined {
  const groups = FORMS.map((form) => form.exec(line)?.groups).find(Boolean);
  if (groups === undefined) return undefined;
  const [, code] = Object.entries(ERRORS).find(([words]) => words === groups.error?.toLowerCase()) ?? [];
  return { code, path: groups.path ?? "." };
}

function isVisible(path: string, { grants, site }: Circumstances): boolean {
  const { home, path: searchPath } = site.host;
  const toolchains = searchPath
    .split(":")
    .filter((entry) => isAbsolute(entry))
    .map((entry) => (isWithin(home, dirname(entry)) ? entry : dirname(entry)));
  const readable = [
    ...SYSTEM_FOLDERS,
    "/dev",
    "/proc",
    ...toolchains,
    ...(site.environment?.readable ?? []),
    ...readablePaths(grants, home),
  ];
  return readable.some((folder) => isWithin(path, resolve(folder))) || isScratch(path, site);
}

/** Of the host's /tmp, only a neighbour of the workspace is likely to be meant. */
function isScratch(path: string, { workspacePath }: Site): boolean {
  const isNeighbour = isWithin(path, workspacePath.split("/", 3).join("/"));
  return ["/drover", "/var/tmp", "/tmp"].some((folder) => isWithin(path, folder)) && !isNeighbour;
}

function notVisible(path: string): Explanation {
  const where = `${oneLine(path, 200)} is outside the sandbox.`;
  return {
    text: `${where} If the host has it, --read or grants.read would let it be read, but never written.`,
    read: path,
  };
}

function notWritable(writable: string[]): Explanation {
  const allowed = writable.length === 0 ? "This run is read-only" : `Only these may be written: ${writable.join(", ")}`;
  return {
    text: `The sandbox refused a write. ${allowed}. The task's grants.write would allow more of the workspace.`,
  };
}

/**
 * A repository or an agent can claim to need anything, and the owner is one keystroke from granting it. So what may
 * hold credentials is `withheld` from every offer.
 */
export function withoutPrivate(
  asked: Needs,
  homes: { user: string; drover: string },
): { needs: Needs; withheld: string[] } {
  const real = (path: string) => resolveLinks(path).path;
  const [user, drover] = [real(homes.user), real(homes.drover)];
  const isPrivate = (path: string) => isPrivatePath(path, user) || isWithin(path, drover) || isWithin(drover, path);
  const withheld = [
    ...(asked.network ?? []).filter(namesMetadataService),
    // A dotfile is often a link into a folder with an ordinary name.
    ...(asked.read ?? []).filter((path) => isPrivatePath(path, homes.user) || isPrivate(real(path))),
  ];
  const rest = (items: string[] = []) => {
    const kept = items.filter((item) => !withheld.includes(item));
    return kept.length > 0 ? kept : undefined;
  };
  return { needs: { ...asked, network: rest(asked.network), read: rest(asked.read) }, withheld };
}
