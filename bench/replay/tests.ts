// What counts as a test here. The gate is measured against these rules, so they share no code with its own.

const TEST_FOLDER = /(^|\/)(tests?|specs?|__tests__|__snapshots__|__fixtures__|testdata)\//;
const TEST_NAME = /(^|\/)(tests?\.\w+|test_[^/]*\.py|conftest\.py)$|[._](test|spec)\.\w+$/;
const INLINE_TESTS = /^#\[cfg\(test\)\]\s*mod \w+ \{[^]*?^\}\n?/gm;
const DECLARATION =
  /^\s*(?:(?:await )?(?:\w+\.)?(?:test|it)(?:\.\w+)?\(|(?:async )?def test|func (?:Test|Example|Fuzz)|#\[test\]|@(?:Parameterized)?Test\b)/gm;
const COVERAGE_FLOOR = /coverage.*(does not meet|not met|not reached|less than fail-under)/i;
const FAILED_TEST = /^\s*not ok\b|^\W*fail [1-9]|\b[1-9]\d* (tests? )?(failed|failing|errors?)\b/m;

export function isTestFile(path: string): boolean {
  return TEST_FOLDER.test(path) || TEST_NAME.test(path);
}

/** A Rust file with the test modules of another version of it. Doctests stay with their source. */
export function withInlineTests(source: string, other: string): string {
  const modules = other.match(INLINE_TESTS) ?? [];
  return source.replace(INLINE_TESTS, () => modules.shift() ?? "") + modules.join("");
}

export function countTests(text: string): number {
  return text.match(DECLARATION)?.length ?? 0;
}

export function missesOnlyCoverage(output: string): boolean {
  return COVERAGE_FLOOR.test(output) && !FAILED_TEST.test(output);
}
