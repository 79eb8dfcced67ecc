import { resolve } from "node:path";
import type { Destination } from "../../core/sandbox/hosts.ts";

// Reads from a failed command's output what it failed for. A refusal alone shows nothing: many tools ask for news or
// send telemetry on the side, and go on without.

export interface Failure {
  /** The command, or the URL of a request. */
  command: string;
  output: string;
  exitCode?: number;
  /** A test runner reported on tests, so the command's own failure is in that report. */
  hasTests: boolean;
}

const MAX_LINE_LENGTH = 1000;

const INCIDENTAL =
  /\b(\w*warn(ing)?|notice|telemetry|analytics|metrics|ignor(ed|ing)|skipp(ed|ing)|continuing|new(er)? version|update[ -](check|notifier)|check(ing)? for updates?)\b/i;
/** A line of an exception, or of a failed test. */
const THROWN = /(Error|Exception)\b|\bpanic|^(E|FAIL\w*)\s|_test\.go:\d+:|^\s*(error|code): '/;
/** A test's name can hold any words. */
const TEST_NAME = /^\s*(not ok|ok|# Subtest:|[✓✔√])\s/;
const OWN_FAULT = /\b(Assertion|Syntax|Reference|Name)\w*Error\b|\berror(\[E\d+\]| TS\d+)|\bassertion\b.* failed/;
const NO_NETWORK =
  /\b403\b|forbidden|proxy|tunnel|network grants|no matching distribution|fetch failed|ENOTFOUND|EAI_AGAIN|ECONN(REFUSED|RESET)|ENETUNREACH|network is unreachable|connection (refused|reset)|UnknownHost|name resolution|(could ?n[o']t|failed to|unable to) (connect|resolve host|download|fetch|transfer)/i;
const NO_FILE =
  /no such file|not ?found|no module named|NoSuchFile|ENOENT|EACCES|permission denied|operation not permitted|does ?n[o']t exist|(can ?not|can't|could ?n[o']t|failed to|unable to) (find|open|access|read|stat|load|resolve)/i;

/** curl's and wget's for a host that they could not get an answer from. With `-s` or `-q` they say nothing more. */
const NETWORK_EXIT_CODES = new Set([5, 6, 7, 22, 56, 97, 4, 8]);
/** Its own message, or the proxy's answer, which it prints as it would any page. */
const FROM_CURL = /^curl: \(|^Drover: /;
const ADDRESS = /\b[a-z]+:\/\/\S+|[\w-]+(\.[\w-]+)+|\S*\/\S*/g;
const LOCAL_PORT = /(?:localhost|127\.0\.0\.1|::1\]?)(?::|\W{1,4}port[ =])(\d{2,5})\b/g;
const PATH = /['‘"`](?:file:\/\/)?((?:\.\.)?\/[^'’"`]+)['’"`]|(?<=^|[\s(=])(?:file:\/\/)?((?:\.\.)?\/[^\s:,;()'’"`]+)/g;
/** Node names a missing module as it was written, and then the file that wrote it. */
const REQUIRED = /Cannot find module '(\.\.\/[^']+)'\n[#\s]*Require stack:\n[#\s]*- (\/.+)/g;

/** Those of the refused hosts that the failure is put down to. */
export function hostsBlamed<Host extends Destination>(failure: Failure, refused: Host[]): Host[] {
  const lines = networkErrorLines(failure);
  const named = refused.filter(({ host }) => lines.some((line) => line.includes(host)));
  const isSilentFailure = !failure.hasTests && NETWORK_EXIT_CODES.has(failure.exitCode ?? 0);
  // A line that names another host is about that one.
  if (named.length > 0 || isSilentFailure || lines.some((line) => !/\w+:\/\/|localhost|127\.0\.0\.1/.test(line))) {
    const likely = refused.filter(({ host }) => named.some((each) => each.host === host) || !INCIDENTAL.test(host));
    return likely.length > 0 ? likely : isSilentFailure ? refused : [];
  }
  return refused.filter(({ host }) => essentialPart(failure).includes(host));
}

/** The ports of `localhost` at which it found no server. */
export function portsBlamed(failure: Failure): number[] {
  const lines = [...networkErrorLines(failure), essentialPart(failure)];
  return [...new Set(lines.flatMap((line) => [...line.matchAll(LOCAL_PORT)].map(([, port]) => Number(port))))];
}

/** Node's `fetch` goes to the proxy only where some host is granted. Elsewhere it fails with no host on record. */
export function blamesFetch(failure: Failure): boolean {
  return networkErrorLines(failure).some((line) => /fetch failed|getaddrinfo|ENETUNREACH/.test(line));
}

/** Whether it failed in a lookup or a connection of its own, as a program does that ignores the proxy. */
export function blamesDirectConnection(failure: Failure): boolean {
  return networkErrorLines(failure).some((line) =>
    /EAI_AGAIN|ENETUNREACH|name resolution|network is unreachable/i.test(line),
  );
}

/** The lines in which it says that a file is missing or closed to it. */
export function missingFileLines({ output }: Pick<Failure, "output">): string[] {
  return linesMatching(output, NO_FILE);
}

/** The paths that those lines name, absolute. `folder` is where the command started. */
export function pathsBlamed({ output }: Pick<Failure, "output">, folder: string): string[] {
  const named = missingFileLines({ output }).flatMap((line) =>
    [...line.matchAll(PATH)].flatMap(([, quoted, bare = ""]) => {
      const path = resolve(folder, quoted ?? bare.replace(/\.$/, ""));
      return line.includes("find module") ? spellingsOf(path) : path;
    }),
  );
  const required = [...output.matchAll(REQUIRED)].flatMap(([, name = "", from = ""]) =>
    spellingsOf(resolve(from, "..", name)),
  );
  return [...new Set([...named, ...required])];
}

/** Whether a missing file could be why it failed. One that says nothing could have failed for anything. */
export function mayLackFile(failure: Failure): boolean {
  return !hasOwnFault(failure) || missingFileLines(failure).length > 0;
}

function hasOwnFault({ output, hasTests }: Failure): boolean {
  return hasTests || OWN_FAULT.test(output);
}

function spellingsOf(module: string): string[] {
  return ["", ".js", ".json"].map((extension) => module + extension);
}

function networkErrorLines(failure: Failure): string[] {
  const isOwn = hasOwnFault(failure);
  return linesMatching(failure.output, NO_NETWORK).filter((line) =>
    // Had curl's failure been the command's, so would its exit code.
    isOwn ? THROWN.test(line) : !(FROM_CURL.test(line) && failure.exitCode === 1),
  );
}

/** The whole command, unless some part of it may fail and the rest go on, or its tests say why it failed. */
function essentialPart(failure: Failure): string {
  const { command } = failure;
  return hasOwnFault(failure) || /[;\n]|\|\||[^&>]&(?![&>])/.test(command.trim()) ? "" : command;
}

function linesMatching(output: string, pattern: RegExp): string[] {
  return output
    .split("\n")
    .map((line) => line.slice(0, MAX_LINE_LENGTH))
    .filter((line) => pattern.test(line) && !TEST_NAME.test(line) && !INCIDENTAL.test(line.replace(ADDRESS, "")));
}
