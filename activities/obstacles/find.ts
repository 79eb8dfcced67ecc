import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { orUndefined } from "../../core/errors.ts";
import { isWithin, outermost } from "../../core/paths.ts";
import { startPath } from "../../core/run/run.ts";
import { grantedHosts, readProblem } from "../../core/sandbox/grants.ts";
import { type Connection, type Destination, reaches } from "../../core/sandbox/hosts.ts";
import { type Obstacle, unmasked, withName } from "../../core/sandbox/obstacles.ts";
import { oneLine } from "../../core/text.ts";
import { displayPath } from "../../core/tree.ts";
import { excludedPaths } from "../../store/trace/steps.ts";
import { resolveLinks, statsOf } from "../sandbox/paths.ts";
import { SYSTEM_FOLDERS } from "../sandbox/policy.ts";
import type { StepContext } from "../step/context.ts";
import { outputText } from "../workspace/bash.ts";
import { Redactor } from "../workspace/redactor.ts";
import { siteOf } from "../workspace/site.ts";
import {
  blamesDirectConnection,
  blamesFetch,
  type Failure,
  hostsBlamed,
  mayLackFile,
  missingFileLines,
  pathsBlamed,
  portsBlamed,
} from "./output.ts";

export interface FailedCommand extends Failure {
  /** Where it started, from the workspace's root. Default: the run's folder. */
  folder?: string;
  connections: Connection[];
  /** Runs it again where every program is sent to the proxy, which refuses it all, and gives what it asked for. */
  repeat(): Promise<Connection[]>;
  /** It runs with hidden tests: it has no network whatever the grants, and its output must not be quoted. */
  hasHiddenTests?: boolean;
}

const MAX_OF_A_KIND = 10;
const MAX_PROBES = 100;
const PROBE_TIMEOUT_MS = 30_000;
/** No grant shows more of these. */
const NEVER_GRANTED = [...SYSTEM_FOLDERS, "/sys"];
/** Prints the number of each path on standard input that cannot be opened. Landlock lets `test -r` succeed. */
const PROBE = `n=0; while IFS= read -r -d '' path; do { : < "$path"; } 2> /dev/null || echo $n; n=$((n + 1)); done`;

/** What the sandbox kept from one of the owner's commands, if that is why it failed. */
export async function findObstacles(context: StepContext, failed: FailedCommand): Promise<Obstacle[]> {
  // A path or a port may be in the value of a granted variable.
  const plain = { ...failed, output: unmasked(failed.output, await context.secrets.granted()) };
  const paths = await hiddenPaths(context, plain);
  const obstacles = [
    ...(await networkObstacles(context, failed)),
    ...(await localServers(context, plain)).map((server) => ({ type: "host" as const, ...server })),
    ...paths.slice(0, MAX_OF_A_KIND).map((path) => ({ type: "path" as const, path })),
    ...(await excludedFiles(context, failed)).map((path) => ({ type: "excluded" as const, path })),
  ];
  const redactor = new Redactor(await context.secrets.granted());
  return obstacles.map((obstacle) => withName(obstacle, (name) => redactor.text(name)));
}

/** These take no look at the host, so an agent's command can be asked about without telling it what is there. */
export async function networkObstacles({ draft }: StepContext, failed: FailedCommand): Promise<Obstacle[]> {
  const { hasHiddenTests = false } = failed;
  const isOffline = grantedHosts((await draft.task()).grants).length === 0;
  const connections = isOffline && blamesFetch(failed) ? await failed.repeat() : [];
  const all = [...failed.connections, ...connections].filter((each) =>
    hasHiddenTests ? each.refusal : each.missingRule,
  );
  const refused = [...new Map(all.map(({ host, port }) => [`${host}:${port}`, { host, port }])).values()];
  const line = (await import("../../store/ecosystems/environment.ts")).missingPackageIn(failed.output);
  // A client that lacks a package was refused its registry, whatever else it says.
  const hosts = (line === undefined ? hostsBlamed(failed, refused) : refused).slice(0, MAX_OF_A_KIND);
  const lacksPackage = line !== undefined && (isOffline || hasHiddenTests);
  return [
    ...(lacksPackage ? [{ type: "package" as const, line: hasHiddenTests ? undefined : oneLine(line, 300) }] : []),
    ...hosts.map((host) => ({ type: "host" as const, ...host })),
    ...(hosts.length === 0 && blamesDirectConnection(failed) ? [{ type: "direct" as const }] : []),
  ];
}

/** Servers on the host's loopback, such as the user's database. The sandbox's own has nothing at their ports. */
async function localServers({ draft, files }: StepContext, failed: FailedCommand): Promise<Destination[]> {
  const { grants, services = [] } = await draft.task();
  const taken = [...services, ...files.forbidden(), ...failed.connections].map(({ port }) => port);
  return portsBlamed(failed)
    .filter((port) => !taken.includes(port) && isListening(port))
    .map((port) => ({ host: "localhost", port }))
    .filter((server) => !reaches(grantedHosts(grants), server))
    .slice(0, MAX_OF_A_KIND);
}

/** From the kernel's table, since a connection would be an action that nobody has granted. */
function isListening(port: number): boolean {
  const row = new RegExp(`:${port.toString(16).padStart(4, "0")} 0+:0000 0A `, "i");
  return ["/proc/net/tcp", "/proc/net/tcp6"].some((table) => statsOf(table) && row.test(readFileSync(table, "latin1")));
}

/** The project's linked folders and the paths that the failure names, if the host has them and the sandbox does not. */
async function hiddenPaths(context: StepContext, failed: FailedCommand): Promise<string[]> {
  const { position, worker, draft, signal } = context;
  const site = siteOf(position.run.spec);
  const start = startPath({ ...site, folder: failed.folder ?? site.folder });
  const closed = [...NEVER_GRANTED, site.workspacePath, worker.settings.home];
  const isGrantable = (path: string) =>
    !closed.some((folder) => isWithin(path, folder)) &&
    ![site.workspacePath, site.host.home].some((inner) => isWithin(inner, path)) &&
    readProblem(resolveLinks(path).path) === undefined;
  const linked = mayLackFile(failed) ? (site.linked ?? []) : [];
  const candidates = [...new Set([...linked, ...pathsBlamed(failed, start)])]
    .filter(isGrantable)
    .flatMap((path) => {
      const sample = sampleOf(path);
      return sample === undefined ? [] : [{ path, sample }];
    })
    .slice(0, MAX_PROBES);
  if (candidates.length === 0) return [];

  const stdin = Buffer.from(candidates.map(({ sample }) => `${sample}\0`).join(""));
  const { stdout } = await context.files.withScratchCopy({ tree: draft.state.baseline, network: false }, (copy) =>
    copy.run({ argv: ["bash", "-c", PROBE], stdin, signal, timeoutMs: PROBE_TIMEOUT_MS }),
  );
  const numbers = outputText(stdout).split("\n");
  return outermost(candidates.filter((_, index) => numbers.includes(String(index))).map(({ path }) => path));
}

/** What to open to see whether a path is shown. A folder can be there, and empty, on the way to something else. */
function sampleOf(path: string): string | undefined {
  const { stats } = resolveLinks(path);
  if (!stats?.isDirectory()) return stats?.isFile() ? path : undefined;
  // Nothing, if it is closed to the user too.
  return orUndefined(() => {
    const file = readdirSync(path, { withFileTypes: true }).find((entry) => entry.isFile());
    return file ? join(path, file.name) : path;
  });
}

async function excludedFiles({ store, draft }: StepContext, failed: FailedCommand): Promise<string[]> {
  const words = new Set(missingFileLines(failed).flatMap((line) => line.split(/[\s/:,()'‘’"`]+/)));
  if (words.size === 0) return [];
  const excluded = (await excludedPaths(store, draft.state.origin)).map(displayPath);
  return excluded.filter((path) => words.has(basename(path))).slice(0, MAX_OF_A_KIND);
}
