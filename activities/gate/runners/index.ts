import { withRustTestsOf } from "./cargo/inline-tests.ts";

/** Whether a file of this name may have tests among its source. */
export function hasInlineTests(path: string): boolean {
  return path.endsWith(".rs");
}

/**
 * `source` with its inline tests replaced by those of `other`, another version of the same file. Undefined if that
 * changes nothing.
 */
export function withTestsOf(path: string, source: string, other: string): string | undefined {
  return hasInlineTests(path) ? withRustTestsOf(source, other) : undefined;
}
