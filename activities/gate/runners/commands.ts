import { fileBeside } from "./shared/runner.ts";
import { LANGUAGES, RUNNERS } from "./table.ts";

// The commands that the gate runs in the sandbox, from the workspace's root, to learn of a check's tests.

const script = (name: string) => fileBeside(import.meta.url, `shared/sandbox/${name}`);
const INSTALL = script("install.sh");
const JUNIT_FILES = script("junit-files.sh");
const HOOKS = [
  ...["functions.sh", "shim.sh"].flatMap((name) => [name, script(name)]),
  ...[...LANGUAGES, ...RUNNERS].flatMap(({ hooks = {} }) => Object.entries(hooks).flat()),
];
/** The kernel takes 128 KiB in one argument or variable. */
const MAX_ARGUMENT_LENGTH = 30_000;

interface HookOptions {
  /** The command's text, by which a hook tells whether it is needed. */
  command: string;
  folder?: string;
  /** Runners that can are told to leave out every other test file. */
  only?: string[];
  /** Linters that are known are left out. */
  isControl?: boolean;
}

/** `argv` in the command's folder, with every runner that it may start made to name its tests. */
export function withHooks(argv: string[], { command, folder = ".", only = [], isControl }: HookOptions): string[] {
  const paths = only.join("\n");
  const given = [command.slice(0, MAX_ARGUMENT_LENGTH), paths.length > MAX_ARGUMENT_LENGTH ? "" : paths];
  return ["bash", "-c", INSTALL, "bash", folder, ...given, isControl ? "control" : "", ...HOOKS, "--", ...argv];
}

const QUOTED = String.raw`'[^']*'|"(?:[^"\\]|\\.)*"`;
const BEFORE_ASSIGNMENT = String.raw`(?:^|[;&|(\n]) {0,9}(?:(?:export|env|cross-env|\w{1,99}=\S{0,200}) {1,9}){0,9}`;

/** The same command, but that an assignment such as `PYTHONPATH=src` keeps the hooks that the variable loads. */
export function keepingHooks(command: string): string {
  // A here-document is data.
  if (command.includes("<<")) return command;
  return LANGUAGES.flatMap(({ variable }) => variable ?? []).reduce((text, { name, prefix }) => {
    const assignment = new RegExp(String.raw`${QUOTED}|${name}=(?<=${BEFORE_ASSIGNMENT}${name}=)(?![\s;]|$)`, "g");
    return text.replace(assignment, (match) => (match.startsWith(name) ? match + prefix : match));
  }, command);
}

/** Prints the project's root on one line, and then what the hooks wrote. */
export const PRINT_WRITTEN = [
  "bash",
  "-c",
  'pwd -P; for file in "${TMPDIR:-/tmp}/drover-reports"/*.json; do cat "$file"; echo; done',
];

/**
 * Commands that remove the JUnit files of earlier runs, and print those of this one. They are at `report`, which is a
 * file, a folder or a glob, or else where a build tool puts them. Gradle runs no test while its old results are there.
 */
export function junitFilesOf(command: string, report?: string): { clear: string[]; print: string[] } | undefined {
  const folders = RUNNERS.flatMap(({ junitFolders }) => junitFolders?.(command) ?? []);
  if (report === undefined && folders.length === 0) return undefined;
  const where = report === undefined ? ["folders", ...folders] : ["report", `./${report.replace(/\/+$/, "")}`];
  const doing = (action: string) => ["bash", "-c", JUNIT_FILES, "bash", action, ...where];
  return { clear: doing("clear"), print: doing("print") };
}
