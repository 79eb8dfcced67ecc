import { captured, fileBeside } from "../runner.ts";

/** Without its opening comment. */
const RUNTIME = fileBeside(import.meta.url, "runtime.cjs").replace(/^[^]*?\n\n/, "");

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
  isOk: "false",
  isTrue: "false",
  isFalse: "true",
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
  ".to.eql(": "expect(1).to.eql(2)",
  ".to.be.true": "expect(false).to.be.true",
  ".to.be.false": "expect(true).to.be.false",
};

/** Of should.js and Chai. They are no calls of a name, so they get no second opinion. */
const SHOULDS: Record<string, string> = {
  ".should.equal(": "(1).should.equal(2)",
  ".should.eql(": "(1).should.eql(2)",
  ".should.deep.equal(": "(1).should.deep.equal(2)",
};

/** The methods of AVA's and tape's `t` that the runtime has false values for. They record a failure. */
const METHODS =
  "is|not|equals?|strictEqual|notEqual|deepEquals?|notDeepEqual|same|ok|notOk|true|false|truthy|falsy|assert|regex|match|throws";
const METHOD_CALL = new RegExp(String.raw`(?<![\w$.]|new )(?!super\b)([a-z]\w{0,40})\.(${METHODS})\(`, "g");
const RECORDS_FAILURES = /["'](ava|(\w+-)?tape(-\w+)?)["']/;

const DEFINER = String.raw`(?<![\w$.]|function )((?:test|it|tape|specify)(?:\.(?:serial|concurrent|sequential|only))?)`;
const TEST_CALL = new RegExp(String.raw`${DEFINER}\((?=\s{0,80}["'\x60])`, "g");
/** Its title is computed. A file's own helper may be called the same way, so this is a last resort. */
const UNTITLED_TEST_CALL = new RegExp(String.raw`${DEFINER}\((?![^()]{0,200}\)\s{0,9}\{)`, "g");
const TABLE_CALL = new RegExp(String.raw`${DEFINER}\.(each|for)\(`, "g");
/** As node-tap and Deno declare tests. */
const TEST_METHOD_CALL = /(?<![\w$.])(t|tap|Deno)\.test\((?=\s{0,80}["'`])/g;
const MATCHER_CALL = /(?<![\w$.])(expect(?:\.not)?\.(?:any|anything|closeTo|\w+(?:Containing|Matching)))\(/g;
const ASSERTION_LIBRARY = /["'](chai|should|must|unexpected|expect(\.js)?|power-assert|uvu\/assert)["'/]/;

/**
 * A test's first assertion also tries, on false values, every kind of assertion that the file uses. The code under test
 * has had its turn by then. The failure waits for the test's end, so that each real assertion runs and gets a second
 * opinion from the language's own operators. A test that reaches no known assertion fails at its end all the same.
 * Existing tests carry all this, so a filter on names cannot miss it.
 */
export function rewriteJavaScript(path: string, source: string): string | undefined {
  const call = assertionCallIn(source);
  const falsehoods = falsehoodsOf(source, new Set(captured(source, call)));
  const methods = RECORDS_FAILURES.test(source) ? [...new Set(captured(source, METHOD_CALL))] : [];
  // The kind is a key and not a string: the match may be inside a string, which a quote would end.
  const watched = (line: string, index: number) => {
    const control = (_: string, callee: string) =>
      `droverControl(${index + 1}, { ${callee.split(".").at(-1)}: ${callee} }, `;
    const controlled = falsehoods.length > 0 ? line.replace(call, control) : line;
    return methods.length > 0
      ? controlled.replace(METHOD_CALL, `droverMethod(${index + 1}, $1, { $2: 0 }, `)
      : controlled;
  };
  const asserted = source.split("\n").map(watched).join("\n");
  let rewritten = withTestsWatched(asserted, falsehoods.length > 0);
  if (rewritten === asserted && (falsehoods.length === 0 || asserted === source)) {
    // A script of bare assertions has passed when it gets to its end, unless it chooses its own exit code.
    if (!ASSERTION_LIBRARY.test(source) || source.includes("process.exit")) return undefined;
    rewritten += "\n;droverEnd();";
  }
  const blanks: Record<string, string> = {
    PATH: JSON.stringify(path),
    METHODS: methods.map((name) => JSON.stringify(name)).join(", "),
    FALSEHOODS: falsehoods.map((text) => `(droverContext) => ${text}`).join(", "),
  };
  const runtime = RUNTIME.replace(/\b(FALSEHOODS|METHODS|PATH)\b/g, (name) => blanks[name] ?? name);
  // A type error would fail the check before any test ran. A shebang and Jest's pragmas must stay at the top.
  const header = "$&/* eslint-disable */\n// @ts-nocheck\n";
  return `${rewritten.replace(MATCHER_CALL, "droverMatcher($1, ").replace(/^(#!.*\n)?(\s*\/\*[^]*?\*\/)?/, header)}\n${runtime}`;
}

function withTestsWatched(source: string, hasKnownAssertions: boolean): string {
  const titled = source.replace(TEST_CALL, "droverTest($1, ").replace(TABLE_CALL, "droverTable($1, { $2: 0 }, ");
  if (titled !== source || hasKnownAssertions) return titled;
  const bound = source.replace(TEST_METHOD_CALL, "droverTest($1.test.bind($1), ");
  return bound === source ? source.replace(UNTITLED_TEST_CALL, "droverTest($1, ") : bound;
}

/** Matches the calls of the assertions that are known to throw. */
function assertionCallIn(source: string): RegExp {
  const imported = /\{([\w\s,:]{1,500})\}\s{0,9}(?:= require\(|from )["'](?:node:)?assert(?:\/strict)?["']/.exec(
    source,
  );
  // One that is imported under another name leaves its own to some other function.
  const names = imported?.[1]?.split(",").map((name) => name.trim()) ?? [];
  // Other libraries have an `assert` that records a failure and returns.
  const throws = /["']((node:)?assert(\/strict)?|chai|vitest)["']/.test(source);
  const callees = [
    "expect",
    ...names.filter((name) => Object.hasOwn(ASSERT_ARGUMENTS, name)),
    ...(throws ? [String.raw`assert(?:\.strict)?(?:\.\w+)?`] : []),
    ...(source.includes("node:test") ? [String.raw`t\.assert\.\w+`] : []),
  ];
  return new RegExp(String.raw`(?<![\w$.]|function |new )(${callees.join("|")})\(`, "g");
}

function falsehoodsOf(source: string, callees: Set<string>): string[] {
  const usedOf = (table: Record<string, string>) =>
    Object.entries(table).flatMap(([use, text]) => (source.includes(use) ? text : []));
  const called = [...callees].flatMap((callee) => {
    if (callee === "expect") return usedOf(EXPECTATIONS);
    const values = ASSERT_ARGUMENTS[callee === "assert" ? "ok" : (callee.split(".").at(-1) ?? "")];
    return typeof values === "string" ? `${callee.replace(/^t\./, "droverContext.")}(${values})` : [];
  });
  return [...called, ...usedOf(SHOULDS)];
}
