import { readFileSync } from "node:fs";
import type { Evidence } from "../../../core/gate/check.ts";

/** A test file as the negative control has it. */
export interface ControlFile {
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
export function withFalseAssertions(path: string, source: string): string | undefined {
  if (/\.[cm]?[jt]sx?$/.test(path)) return rewriteJavaScript(path, source);
  if (path.endsWith(".py")) return rewritePython(path, source);
  const rewritten = path.endsWith(".go")
    ? source.replace(/^func Test\w*\(([a-zA-Z]\w*) \*testing\.T\) \{/gm, '$& $1.Error("negative control");')
    : path.endsWith(".rs") && !source.includes("should_panic")
      ? source.replace(/#\[test\]\s{1,200}fn \w+\(\) \{/g, "$& assert_eq!(1, 2);")
      : source;
  return rewritten === source ? undefined : rewritten;
}

const MAX_DOUBTS = 200;

/** What the runtimes say through the errors that they throw. They hold each marker in halves, since runners print source. */
export function readMarkers(printed: string, files: string[]): NonNullable<Evidence["control"]> {
  const places = [...printed.matchAll(/DROVER_DOUBT<((.{1,500}?):\d{1,9})>/g)];
  const doubts = new Set(places.flatMap(([, place = "", file = ""]) => (files.includes(file) ? place : [])));
  return {
    files,
    isDeaf: printed.includes("DROVER_FALSE_ASSERTION_PASSED"),
    ...(printed.includes("DROVER_OWN_ASSERTION_FAILED") && { isBroken: true }),
    ...(doubts.size > 0 && { doubts: [...doubts].slice(0, MAX_DOUBTS) }),
  };
}

/** Without its opening comment. The rest is part of the key under which a control's evidence is stored. */
const readRuntime = (name: string) => readFileSync(new URL(name, import.meta.url), "utf8").replace(/^[^]*?\n\n/, "");
const JAVASCRIPT_RUNTIME = readRuntime("runtime.cjs");
const PYTHON_RUNTIME = readRuntime("runtime.py");

const ASSERT_ARGUMENTS: Record<string, string> = {
  ok: "false",
  equal: "1, 2",
  strictEqual: "1, 2",
  deepEqual: "1, 2",
  deepStrictEqual: "1, 2",
  notEqual: "1, 1",
  notStrictEqual: "1, 1",
  notDeepEqual: "1, 1",
  notDeepStrictEqual: "1, 1",
  match: '"a", /b/',
  doesNotMatch: '"a", /a/',
  throws: "() => {}",
};

const EXPECTATIONS: Record<string, string> = {
  ".toBe(": "expect(1).toBe(2)",
  ".toEqual(": "expect(1).toEqual(2)",
  ".toStrictEqual(": "expect(1).toStrictEqual(2)",
  ".toMatchObject(": "expect({ a: 1 }).toMatchObject({ a: 2 })",
  ".toBeCloseTo(": "expect(1).toBeCloseTo(2)",
  ".toBeTruthy(": "expect(0).toBeTruthy()",
  ".toContain(": "expect([1]).toContain(2)",
  ".toHaveLength(": "expect([1]).toHaveLength(2)",
  ".toMatch(": 'expect("a").toMatch(/b/)',
  ".toThrow(": "expect(() => {}).toThrow()",
  ".to.equal(": "expect(1).to.equal(2)",
  ".to.deep.equal(": "expect(1).to.deep.equal(2)",
};

const TEST_CALL = /(?<![\w$.])(test|it)\((?=\s{0,80}["'`])/g;
const MATCHER_CALL = /(?<![\w$.])(expect(?:\.not)?\.(?:any|anything|closeTo|\w+(?:Containing|Matching)))\(/g;

function rewriteJavaScript(path: string, source: string): string | undefined {
  const imported = /\{([\w\s,:]{1,500})\}\s{0,9}(?:= require\(|from )["'](?:node:)?assert(?:\/strict)?["']/.exec(
    source,
  );
  // One that is imported under another name leaves its own to some other function.
  const names = imported?.[1]?.split(",").map((name) => name.trim()) ?? [];
  const bareNames = names.filter((name) => Object.hasOwn(ASSERT_ARGUMENTS, name));
  // Other libraries have an `assert` that records a failure and returns.
  const throws = /["']((node:)?assert(\/strict)?|chai)["']/.test(source);
  const callees = ["expect", ...bareNames, ...(throws ? [String.raw`assert(?:\.strict)?(?:\.\w+)?`] : [])];
  const call = new RegExp(String.raw`(?<![\w$.]|function |new )(${callees.join("|")})\(`, "g");

  const used = new Set([...source.matchAll(call)].map(([, callee = ""]) => callee));
  const falsehoods = [...used].flatMap((callee) => {
    if (callee === "expect")
      return Object.entries(EXPECTATIONS).flatMap(([use, text]) => (source.includes(use) ? text : []));
    const values = ASSERT_ARGUMENTS[callee === "assert" ? "ok" : (callee.split(".").at(-1) ?? "")];
    return typeof values === "string" ? `${callee}(${values})` : [];
  });
  if (falsehoods.length === 0) return undefined;
  // The kind is a key and not a string: the match may be inside a string, which a quote would end.
  const watched = (line: string, index: number) =>
    line.replace(
      call,
      (_, callee: string) => `droverControl(${index + 1}, { ${callee.split(".").at(-1)}: ${callee} }, `,
    );
  const lines = source.split("\n").map(watched);
  const rewritten = lines.join("\n").replace(TEST_CALL, "droverTest($1, ").replace(MATCHER_CALL, "droverMatcher($1, ");
  const runtime = JAVASCRIPT_RUNTIME.replace(/FALSEHOODS|PATH/g, (name) =>
    name === "PATH" ? JSON.stringify(path) : falsehoods.map((text) => `() => ${text}`).join(", "),
  );
  // A type error would fail the check before any test ran. A shebang and Jest's pragmas must stay at the top.
  return rewritten.replace(/^(#!.*\n)?(\s*\/\*[^]*?\*\/)?/, "$&// @ts-nocheck\n") + `\n${runtime}`;
}

const UNITTEST_ARGUMENTS: Record<string, string> = {
  assertEqual: "1, 2",
  assertNotEqual: "1, 1",
  assertAlmostEqual: "1, 1e9",
  assertTrue: "False",
  assertFalse: "True",
  assertIs: "1, None",
  assertIsNone: "1",
  assertIn: "1, []",
  assertListEqual: "[1], []",
  assertDictEqual: "{1: 1}, {}",
  assertRaises: "ValueError, int",
};

/**
 * Only Python can parse Python, so the control file rewrites the original as it loads. That program has a namespace of
 * its own, where a test's `import *` cannot shadow a built-in. JSON's strings are Python's too.
 */
function rewritePython(path: string, source: string): string | undefined {
  const hasPlain = /(^|:)[ \t]{0,80}(assert[ (]|with pytest\.raises\()/m.test(source);
  if (!hasPlain && !/\bself\.assert\w+\(/.test(source)) return undefined;
  const methods = Object.entries(UNITTEST_ARGUMENTS).filter(([name]) => source.includes(`self.${name}(`));
  const falsehoods = [
    ...(hasPlain || methods.length === 0 ? ['"assert": drover_assert'] : []),
    ...methods.map(([name, values]) => `"${name}": lambda case: case.${name}(${values})`),
  ];
  return `def drover_assert(_):
    assert 1 == 2

exec(${JSON.stringify(PYTHON_RUNTIME)}, {
    "MODULE": globals(),
    "PATH": ${JSON.stringify(path)},
    "SOURCE": ${JSON.stringify(source.replace(/^\uFEFF/, ""))},
    "FALSEHOODS": {${falsehoods.join(", ")}},
})
`;
}
