import { readFileSync } from "node:fs";
import type { TestOutcome, TestReport } from "../../../../core/gate/test-results.ts";

/** All that the gate knows of one test runner. A command may start several, so each takes only what is its own. */
export interface Runner {
  /** Its hooks sign their records with this. */
  name: string;
  language?: Language;
  /**
   * Code for the sandbox, by the name that it gets there. The name says when it runs:
   * - `NAME.env.sh` is sourced before the command, to set variables. It may call `uses`, `shim` and `note`.
   * - `PROGRAM.shim.sh` is sourced before that program, once `shim PROGRAM` was called, and may change its arguments.
   * - `NAME.node.cjs` is called as each Node process starts, with the tools of javascript/hook.cjs.
   * - `after-MODULE.py` has its `install` called when Python has imported that module.
   */
  hooks?: Record<string, string>;
  /** Tests that no hook has recorded: those in the output, or in a report of the runner's own. */
  read?: (run: Traces) => TestReport;
  /** Where it writes JUnit files unasked, for a command that starts it. */
  junitFolders?: (command: string) => string[];
  /** A stream without what the runner printed only because Drover asked. */
  quiet?: (lines: string[], run: Traces) => string[];
  /** The first line of its account of a failure, and the first that is no longer part of it. */
  failure?: { start: RegExp; end: RegExp };
}

/** What the runners of one language share. */
export interface Language {
  files: RegExp;
  hooks?: Runner["hooks"];
  /** The variable that loads its hooks, and bash for what must stay at the start of it. */
  variable?: { name: string; prefix: string };
  /** The titles of the tests that a file declares. */
  titlesIn: (source: string) => string[];
  /** The name that its runners know a file by, if that is not its path. */
  unitOf?: (path: string, source: string) => string;
  /** A test file whose tests must fail, and which still builds. Undefined if it has none that can be made to. */
  control: (path: string, source: string) => string | undefined;
  /** Only where tests may be among the source. See `withTestsOf`. */
  withTestsOf?: (source: string, other: string) => string | undefined;
}

/** What a command has left behind. A path in a result may be absolute, and is made relative afterwards. */
export interface Traces {
  command: string;
  /** Its standard output, then its standard error. */
  lines: string[];
  /** What hooks have noted of how it ran. */
  notes: Set<string>;
  /** The runners whose hooks have recorded their tests. */
  recorded: Set<string>;
  /** The JSON that runners have written in their own formats. */
  documents: unknown[];
}

/** The text of a file beside a module, whose `import.meta.url` is given. */
export function fileBeside(moduleUrl: string, name: string): string {
  return readFileSync(new URL(name, moduleUrl), "utf8");
}

/** From a runner's own word for it. */
export function outcomeOf(word = ""): TestOutcome {
  return /^(x?pass(ed)?|ok|✓)$/i.test(word) ? "passed" : /^(fail(ed)?|error|✗)$/i.test(word) ? "failed" : "skipped";
}

/** The last group that each match has. */
export function captured(source: string, pattern: RegExp): string[] {
  return [...source.matchAll(pattern)].flatMap((match) => match.findLast((group) => group !== undefined) ?? []);
}
