import { markerCode } from "./markers.ts";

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

/**
 * By kind of assertion: whether these values are plainly wrong for it. Deep equality leaves alone what a suite may have
 * its own rules for: instances of classes, fractions that are close, an array's named properties, and matchers that are
 * expected or that the test made.
 */
const REFUTES = `function droverRefutes(kind, actual, expected) {
  const seen = new Set();
  const isData = (value) => Array.isArray(value) || !Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value);
  const isOther = (a, b) => a !== b && (a === a || b === b);
  const differs = (a, b) => {
    if (b?.asymmetricMatch || seen.has(b)) return false;
    if (a?.asymmetricMatch) return !droverState().matchers.has(a);
    if (typeof a === "number" && typeof b === "number" && (a % 1 || b % 1)) return Math.abs(a - b) > 0.01 * (1 + Math.abs(b));
    if (Object(b) !== b) return isOther(a, b) && a != b;
    if (!isData(b)) return false;
    if (Object(a) !== a) return true;
    seen.add(b);
    const items = (value) => (Array.isArray(value) ? Array.from(value) : value);
    return isData(a) && Object.keys({ ...items(a), ...items(b) }).some((key) => differs(a[key], b[key]));
  };
  if (/^(assert|strict|ok|toBeTruthy)$/.test(kind)) return !actual;
  if (/^(strictEqual|toBe)$/.test(kind)) return isOther(actual, expected);
  if (kind === "equal") return isOther(actual, expected) && actual != expected;
  if (/^(deep(Strict)?|to(Strict)?)Equal$/.test(kind)) return differs(actual, expected);
  if (/^not(Deep)?(Strict)?Equal$/.test(kind)) return actual === expected && actual !== 0;
  if (/^(match|toMatch)$/.test(kind)) return typeof actual === "string" && !!expected?.exec && actual.search(expected) < 0;
  return kind === "toHaveLength" && (actual.length ?? actual.size) !== expected;
}`;

/** Only declarations, since they go at the file's end and are called before it is reached. */
const helpers = (path: string, falsehoods: string[]) => `
function droverState() {
  return (droverState.value ??= { running: 0, owed: undefined, notes: new Set(), matchers: new Set() });
}
function droverFalsify() {
  const state = droverState();
  state.owed ??= [${falsehoods.map((text) => `() => ${text}`).join(", ")}].map((falsehood) => {
    try { falsehood(); } catch (error) { return error; }
    state.notes.add(${markerCode("deaf")});
  })[0];
}
function droverMatcher(make, ...args) {
  const matcher = make(...args);
  droverState().matchers.add(matcher);
  return matcher;
}
function droverSettle() {
  const state = droverState();
  const { owed, notes } = state;
  Object.assign(state, { owed: undefined, notes: new Set() });
  const message = [...notes].join(" ");
  // The error keeps its class, or it would get past whatever swallows failed assertions.
  if (message) throw Object.assign(owed ?? new Error(), { message, stack: message, generatedMessage: false });
  if (owed) throw owed;
}
function droverTest(define, ...args) {
  const state = droverState();
  const end = () => { state.running--; droverFalsify(); droverSettle(); };
  // Runners read a test's length and its source to choose its arguments.
  const watch = (body) => new Proxy(body, {
    get: (_, key) => (key === "toString" ? () => body.toString() : body[key]),
    apply(_, self, given) {
      let result;
      state.running++;
      try { result = body.apply(self, given); } finally { if (!result?.then) end(); }
      return result?.then ? Promise.resolve(result).finally(end) : result;
    },
  });
  return define(...args.map((each) => (typeof each === "function" ? watch(each) : each)));
}
function droverControl(line, callee, ...args) {
  const [[kind, real]] = Object.entries(callee);
  const state = droverState();
  droverFalsify();
  const judge = (kind, values, assertion) => {
    try {
      let result;
      try { result = assertion(); } catch (error) { state.notes.add(${markerCode("broken")}); throw error; }
      if (droverRefutes(kind, ...values)) state.notes.add(${markerCode("doubt")} + "<" + ${JSON.stringify(path)} + ":" + line + ">");
      return result;
    } finally {
      if (state.running === 0) droverSettle();
    }
  };
  if (kind !== "expect") return judge(kind, args, () => real(...args));
  const expectation = real(...args);
  return new Proxy({}, {
    get: (_, key) => /^to[A-Z]/.test(String(key))
      ? (...given) => judge(key, [args[0], ...given], () => expectation[key](...given))
      : judge("", [], () => expectation[key]),
  });
}
${REFUTES}
`;

const TEST_CALL = /(?<![\w$.])(test|it)\((?=\s{0,80}["'`])/g;
const MATCHER_CALL = /(?<![\w$.])(expect(?:\.not)?\.(?:any|anything|closeTo|\w+(?:Containing|Matching)))\(/g;

export function falsifyJavaScript(path: string, source: string): string | undefined {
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
  const planted = lines.join("\n").replace(TEST_CALL, "droverTest($1, ").replace(MATCHER_CALL, "droverMatcher($1, ");
  // A type error would fail the check before any test ran. A shebang and Jest's pragmas must stay at the top.
  return planted.replace(/^(#!.*\n)?(\s*\/\*[^]*?\*\/)?/, "$&// @ts-nocheck\n") + helpers(path, falsehoods);
}
