// Goes at the end of a test file and is called before that is reached, so it has only declarations. rewrite.ts fills in
// FALSEHOODS and PATH. `droverRefutes` says whether values are plainly wrong for a kind of assertion. Its deep equality
// leaves alone what a suite may have its own rules for: instances of classes, fractions that are close, an array's named
// properties, and matchers that are expected or that the test made.
/* oxlint-disable eqeqeq, no-unused-vars */

function droverState() {
  return (droverState.value ??= { running: 0, owed: undefined, notes: new Set(), matchers: new Set() });
}
function droverFalsify() {
  const state = droverState();
  state.owed ??= [FALSEHOODS].map((falsehood) => {
    try { falsehood(); } catch (error) { return error; }
    state.notes.add("DROVER_" + "FALSE_ASSERTION_PASSED");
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
      try { result = assertion(); } catch (error) { state.notes.add("DROVER_" + "OWN_ASSERTION_FAILED"); throw error; }
      if (droverRefutes(kind, ...values)) state.notes.add("DROVER_" + "DOUBT" + "<" + PATH + ":" + line + ">");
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
function droverRefutes(kind, actual, expected) {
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
}
