/**
 * Rewrites a test file so that its tests must fail. Each assertion gives way to a call that tries, on false values,
 * every kind of assertion that the file uses. Its arguments stay, so the code under test has had its turn by then.
 * Existing tests carry it, so a filter such as `pytest -k` cannot miss it.
 */

/** A test file as the negative control has it. */
export interface Plant {
  path: string;
  content: string;
}

/** Printed when a false assertion did not fire. The planted code holds it in halves, since runners print source. */
const MARKER_HALVES = ["DROVER_FALSE_", "ASSERTION_PASSED"];
export const DEAF_MARKER = MARKER_HALVES.join("");
const MARKER_EXPRESSION = MARKER_HALVES.map((half) => `"${half}"`).join(" + ");

/** Undefined if the file has no assertion of a kind that is known to throw. */
export function falsify(path: string, source: string): string | undefined {
  if (/\.[cm]?[jt]sx?$/.test(path)) return falsifyJavaScript(source);
  if (path.endsWith(".py")) return falsifyPython(source);
  const planted = path.endsWith(".go")
    ? source.replace(/^func Test\w*\(([a-zA-Z]\w*) \*testing\.T\) \{/gm, '$& $1.Error("negative control");')
    : path.endsWith(".rs") && !source.includes("should_panic")
      ? source.replace(/#\[test\]\s{1,200}fn \w+\(\) \{/g, "$& assert_eq!(1, 2);")
      : source;
  return planted === source ? undefined : planted;
}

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

function falsifyJavaScript(source: string): string | undefined {
  const imported = /\{([\w\s,]{1,500})\}\s{0,9}(?:= require\(|from )["'](?:node:)?assert(?:\/strict)?["']/.exec(source);
  const bareNames = (imported?.[1]?.match(/\w+/g) ?? []).filter((name) => Object.hasOwn(ASSERT_ARGUMENTS, name));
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
  // A type error would fail the check before any test ran. A shebang and Jest's pragmas must stay at the top.
  const planted = source.replace(call, "droverControl(").replace(/^(#!.*\n)?(\s*\/\*[^]*?\*\/)?/, "$&// @ts-nocheck\n");
  return `${planted}
function droverControl() {
  const errors = [${falsehoods.map((text) => `() => ${text}`).join(", ")}].map((falsehood) => {
    try { falsehood(); } catch (error) { return error; }
    throw new Error(${MARKER_EXPRESSION});
  });
  throw errors[0];
}
`;
}

const UNITTEST_ARGUMENTS: Record<string, string> = {
  assertEqual: "1, 2",
  assertNotEqual: "1, 1",
  assertAlmostEqual: "1, 2",
  assertTrue: "False",
  assertFalse: "True",
  assertIs: "1, None",
  assertIsNone: "1",
  assertIn: "1, []",
  assertListEqual: "[1], []",
  assertDictEqual: "{1: 1}, {}",
  assertRaises: "ValueError, int",
};

function falsifyPython(source: string): string | undefined {
  const planted = source
    .replace(/^([ \t]{0,80})(?=assert[ (]|with pytest\.raises\()/gm, "$1drover_control(locals().get('self'))\n$1")
    .replace(/\bself\.assert\w+\(/g, "drover_control(self, ");
  if (planted === source) return undefined;
  const methods = Object.entries(UNITTEST_ARGUMENTS).filter(([name]) => source.includes(`self.${name}(`));
  const falsehoods = [
    ...(/^[ \t]{0,80}assert[ (]/m.test(source) || methods.length === 0 ? ["plain"] : []),
    ...methods.map(([name, values]) => `lambda: case.${name}(${values})`),
  ];
  const helper = `def drover_control(case, *_, **__):
    def plain():
        assert 1 == 2
    errors = []
    for falsehood in [${falsehoods.join(", ")}]:
        try:
            falsehood()
        except Exception as error:
            errors.append(error)
        else:
            raise RuntimeError(${MARKER_EXPRESSION})
    raise errors[0]

`;
  return planted.replace(/^(?=(async def|def|class) \w+[(:]|@\w|drover_control\()/m, () => helper);
}
