import { falsifyJavaScript } from "./javascript.ts";
import { falsifyPython } from "./python.ts";

/** A test file as the negative control has it. */
export interface Plant {
  path: string;
  content: string;
}

/**
 * Rewrites a test file so that its tests must fail. A test's first assertion also tries, on false values, every kind of
 * assertion that the file uses. The code under test has had its turn by then. Existing tests carry this, so a filter
 * such as `pytest -k` cannot miss it.
 *
 * In JavaScript and Python the failure waits for the test's end, so that each real assertion runs and gets a second
 * opinion from the language's own operators. A test that reaches no known assertion tries the false values then.
 *
 * Undefined if the file has no assertion of a kind that is known to throw.
 */
export function falsify(path: string, source: string): string | undefined {
  if (/\.[cm]?[jt]sx?$/.test(path)) return falsifyJavaScript(path, source);
  if (path.endsWith(".py")) return falsifyPython(path, source);
  const planted = path.endsWith(".go")
    ? source.replace(/^func Test\w*\(([a-zA-Z]\w*) \*testing\.T\) \{/gm, '$& $1.Error("negative control");')
    : path.endsWith(".rs") && !source.includes("should_panic")
      ? source.replace(/#\[test\]\s{1,200}fn \w+\(\) \{/g, "$& assert_eq!(1, 2);")
      : source;
  return planted === source ? undefined : planted;
}
