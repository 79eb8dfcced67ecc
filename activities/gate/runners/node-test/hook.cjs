// node:test starts a process for each file, which reports to it in V8's format whatever the reporter.
const paths = require("node:path");

module.exports = ({ claim, loading, onSpawn, sourceOf }) => {
  const declaresTests = (file) => sourceOf(file).includes("node:test");
  const inChild = process.env.NODE_TEST_CONTEXT === "child-v8" ? claim("node:test") : undefined;
  // A test file may exit to skip itself. A module that it loads may not.
  const noteEarlyExit = () =>
    loading.length > 1 && declaresTests(loading[0]) && inChild.enter(0, { unloaded: loading[0] });
  if (inChild) process.on("exit", noteEarlyExit);

  onSpawn((options) => {
    const isTest = !process.env.NODE_TEST_CONTEXT && options.envPairs.includes("NODE_TEST_CONTEXT=child-v8");
    const session = isTest ? claim("node:test", { keepsVariables: true }) : undefined;
    const path = session && options.args.findLast((word) => /\.[cm]?[jt]sx?$/.test(word));
    if (!path) return undefined;
    const file = paths.resolve(options.cwd ?? "", path);
    if (session.isLeftOut(file)) {
      // It has no flag to filter the files that it finds.
      session.enter(file);
      Object.assign(options, { file: "/bin/sh", args: ["sh", "-c", ":"] });
      return undefined;
    }
    return (child) => {
      const chunks = [];
      child.stdout?.on("data", (chunk) => chunks.push(chunk));
      child.on("close", (exitCode) => {
        const tests = testsOf(eventsIn(Buffer.concat(chunks)));
        for (const test of tests) session.enter(test, { test: { ...test, file } });
        if (exitCode !== 0 && !tests.some(({ outcome }) => outcome === "failed"))
          session.enter(file, { unloaded: file });
        // node:test passes a file that reports nothing. That is right only for a script of bare assertions.
        const outcome = declaresTests(file) ? "skipped" : "passed";
        if (exitCode === 0 && tests.length === 0) session.enter(file, { test: { name: file, outcome } });
      });
    };
  });
};

/** Each is a header, a length and a value. What the tests print lies between them. */
function* eventsIn(output) {
  const v8 = require("node:v8");
  const header = v8.serialize(null).subarray(0, 2);
  for (let at = output.indexOf(header); at >= 0 && at + 6 < output.length; at = output.indexOf(header, at + 1)) {
    const end = at + 6 + output.readUInt32BE(at + 2);
    try {
      const event = v8.deserialize(output.subarray(at + 6, end));
      at = end - 1;
      yield event;
    } catch {
      // A test has printed the bytes of a header.
    }
  }
}

/** A suite counts only if it is empty, or fails with no failed test in it. */
function testsOf(events) {
  const [tests, open] = [[], []];
  for (const { type, data } of events) {
    if (type === "test:start") open.splice(data.nesting, Infinity, { name: titleOf(data), first: tests.length });
    if (type !== "test:pass" && type !== "test:fail") continue;
    const outcome = data.skip || data.todo ? "skipped" : type === "test:pass" ? "passed" : "failed";
    const inner = tests.slice(open[data.nesting]?.first ?? tests.length);
    if (inner.length > 0 && (outcome !== "failed" || inner.some((test) => test.outcome === "failed"))) continue;
    tests.push({ name: [...open.slice(0, data.nesting).map(({ name }) => name), titleOf(data)].join(" > "), outcome });
  }
  return tests;
}

const ESCAPES = { "\b": "\\b", "\f": "\\f", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\v": "\\v" };

/** As it is read from TAP, so that a test has one name however it is run. */
function titleOf({ name }) {
  return name.replace(/\p{Cc}/gu, (character) => ESCAPES[character] ?? character).trim();
}
