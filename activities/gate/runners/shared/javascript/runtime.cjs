// Goes at the end of a test file and is called before that is reached, so it has only declarations. control.ts fills in
// the capitals. `droverRefutes` says whether values are plainly wrong for a kind of assertion. Its deep equality
// leaves alone what a suite may have its own rules for: instances of classes, fractions that are close, an array's named
// properties, and matchers that are expected or that the test made.
/* oxlint-disable eqeqeq, no-unused-vars */

function droverState() {
  return (droverState.value ??= { running: 0, owed: undefined, notes: new Set(), matchers: new Set() });
}
function droverFalsify() {
  const state = droverState();
  state.owed ??= [FALSEHOODS].map((falsehood) => {
    try { falsehood(state.context); } catch (error) { return error; }
    state.notes.add("DROVER_" + "FALSE_ASSERTION_PASSED");
  })[0];
}
function droverMatcher(make, ...args) {
  const matcher = make(...args);
  droverState().matchers.add(matcher);
  return matcher;
}
function droverSettle(isOutsideTests) {
  const state = droverState();
  if (isOutsideTests && state.owed) state.notes.add("DROVER_" + "FAILED_OUTSIDE_TESTS");
  const { owed, notes } = state;
  Object.assign(state, { owed: undefined, notes: new Set() });
  const message = [...notes].join(" ");
  // The error keeps its class, or it would get past whatever swallows failed assertions.
  if (message) throw Object.assign(owed ?? new Error(), { message, stack: message, generatedMessage: false });
  if (owed) throw owed;
}
function droverEnd(t) {
  const state = droverState();
  droverFalsify();
  if (droverIsTape(t)) t.emit("result", droverProbe(t, "fail") ?? { ok: true, name: "negative control" });
  else if (droverIsAva(t)) droverFailAva(t);
  else if (![FALSEHOODS].length) state.owed = new Error("negative control");
  droverSettle();
}
function droverTest(define, ...args) {
  const state = droverState();
  // Runners read a test's length and its source to choose its arguments.
  const watch = (body) => new Proxy(body, {
    get: (_, key) => (key === "toString" ? () => body.toString() : body[key]),
    apply(_, self, given) {
      const end = () => { state.running--; droverEnd(given[0]); };
      let result;
      // Mocha ignores what a test throws once it has called `done`.
      if (typeof self?.runnable === "function" && typeof given[0] === "function") {
        const done = given[0];
        given[0] = (error) => {
          try { droverEnd(); } catch (failure) { return done(failure); }
          return done(error);
        };
      }
      state.running++;
      state.context = given[0];
      try { result = body.apply(self, given); } finally { if (!result?.then) end(); }
      return result?.then ? Promise.resolve(result).finally(end) : result;
    },
  });
  // What follows the body is data for it. AVA's macros have theirs in `exec`.
  const at = args.findIndex((each) => typeof each === "function" || typeof each?.exec === "function" && !each.test);
  if (at >= 0) args[at] = typeof args[at] === "function" ? watch(args[at]) : { ...args[at], exec: watch(args[at].exec) };
  return define(...args);
}
function droverTable(owner, method, ...table) {
  const define = owner[Object.keys(method)[0]](...table);
  return (...args) => droverTest(define, ...args);
}
function droverIsTape(t) {
  return typeof t?._assert === "function" && typeof t.emit === "function";
}
function droverIsAva(t) {
  return typeof t?.throwsAsync === "function" && typeof t.fail === "function";
}
// The kind of second opinion that a method of `t` gets, and then values that it must refuse.
function droverMethodOf(name) {
  if (/^(is|equals?|strictEqual)$/.test(name)) return ["strictEqual", 1, 2];
  if (/^(deepEquals?|same)$/.test(name)) return ["deepEqual", 1, 2];
  if (/^not(Equal|DeepEqual)?$/.test(name)) return ["notEqual", 1, 1];
  if (/^(ok|true|truthy|assert)$/.test(name)) return ["ok", false];
  if (/^(notOk|false|falsy)$/.test(name)) return ["falsy", true];
  if (/^(regex|match)$/.test(name)) return ["match", "a", /b/];
  return name === "throws" ? ["", () => {}] : ["", "negative control"];
}
// Their failures are no errors that could carry a marker.
function droverSay(marker) {
  console.error("DROVER_" + marker);
}
// On a test of its own, since one more assertion would upset a plan.
function droverProbe(t, name) {
  const probe = new t.constructor("negative control");
  let failure;
  probe.on("result", (result) => { if (result.ok === false) failure = result; });
  probe[name](...droverMethodOf(name).slice(1));
  if (!failure) droverSay("FALSE_ASSERTION_PASSED");
  return failure;
}
// A failed assertion throws in AVA 6, returns false in 4 and 5, and returns nothing before that.
function droverFailAva(t) {
  const names = [METHODS].filter((name) => name !== "throws" && typeof t[name] === "function");
  const results = (names.length ? names : ["fail"]).map((name) => {
    try { return t[name](...droverMethodOf(name).slice(1)); } catch { return false; }
  });
  if (results.includes(true) || (results.includes(false) && results.includes(undefined))) droverSay("FALSE_ASSERTION_PASSED");
}
function droverMethod(line, t, method, ...args) {
  const [name] = Object.keys(method);
  const isTape = droverIsTape(t);
  if (!isTape && !droverIsAva(t)) return t[name](...args);
  const probed = (droverState().probed ??= new Set());
  if (isTape && !probed.has(line)) { probed.add(line); droverProbe(t, name); }
  let hasFailed = true, isExcused = false, recorded;
  const listen = (result) => { recorded ??= result; };
  if (isTape) t.on("result", listen);
  try {
    const result = t[name](...args);
    hasFailed = isTape ? recorded?.ok === false : result === false;
    isExcused = recorded?.skip || recorded?.todo;
    return result;
  } finally {
    if (isTape) t.removeListener("result", listen);
    if (hasFailed && !isExcused) droverSay("OWN_ASSERTION_FAILED");
    else if (!isExcused && droverRefutes(droverMethodOf(name)[0], ...args)) droverSay("DOUBT" + "<" + PATH + ":" + line + ">");
  }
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
      if (state.running === 0) droverSettle(true);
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
  if (kind === "falsy") return !!actual;
  if (/^(strictEqual|toBe)$/.test(kind)) return isOther(actual, expected);
  if (kind === "equal") return isOther(actual, expected) && actual != expected;
  if (/^(deep(Strict)?|to(Strict)?)Equal$/.test(kind)) return differs(actual, expected);
  if (/^not(Deep)?(Strict)?Equal$/.test(kind)) return actual === expected && actual !== 0;
  if (/^(match|toMatch)$/.test(kind)) return typeof actual === "string" && !!expected?.exec && actual.search(expected) < 0;
  return kind === "toHaveLength" && (actual.length ?? actual.size) !== expected;
}
