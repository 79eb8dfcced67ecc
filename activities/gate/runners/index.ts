import type { Language } from "./shared/runner.ts";
import { LANGUAGES } from "./table.ts";

// What the runners know of a file, which goes by its name. commands.ts starts them, and results.ts reads them.

/** A test file as the negative control has it. */
export interface ControlFile {
  path: string;
  content: string;
}

export function languageOf(path: string): Language | undefined {
  return LANGUAGES.find(({ files }) => files.test(path));
}

/** Rewrites a test file so that its tests must fail. Undefined if it has none that can be made to. */
export function withFalseAssertions(path: string, source: string): string | undefined {
  return languageOf(path)?.control(path, source);
}

/** Whether a file of this name may have tests among its source. */
export function hasInlineTests(path: string): boolean {
  return languageOf(path)?.withTestsOf !== undefined;
}

/**
 * `source` with its inline tests replaced by those of `other`, another version of the same file. Undefined if that
 * changes nothing.
 */
export function withTestsOf(path: string, source: string, other: string): string | undefined {
  return languageOf(path)?.withTestsOf?.(source, other);
}
