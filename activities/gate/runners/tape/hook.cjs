// tape's output names assertions, most of them "should be equal", and may be piped away. This records its tests.
const { fileURLToPath } = require("node:url");

const IMPORTS_TAPE = /(require\(|from )["'](\w+-)?tape(-\w+)?["']/;
const OWN_FILE = /^(?!.*[\\/]node_modules[\\/])/;

module.exports = ({ claim, loading, onLoad, sourceOf }) => {
  const isTestFile = (path) => OWN_FILE.test(path) && IMPORTS_TAPE.test(sourceOf(path));
  const enterUnloaded = (path) => isTestFile(path) && claim("tape")?.enter(path, { unloaded: path });
  /** The file that tape's own command is loading, which may be an ES module. */
  let imported;

  onLoad(OWN_FILE, ({ loaded }, path) => loaded || enterUnloaded(path));
  process.on("exit", () => [...loading, imported].filter(Boolean).forEach(enterUnloaded));

  onLoad(/[\\/]tape[\\/]bin[\\/]import-or-require\.js$/, (module) => {
    const load = module.exports;
    // tape would stop at the first file that fails to load.
    const goOn = (file, error) => {
      if (!isTestFile(file)) throw error;
      console.error(error);
      enterUnloaded(file);
      const { reallyExit } = process;
      process.reallyExit = () => reallyExit.call(process, 1);
      process.on("exit", () => (process.exitCode = 1));
    };
    module.exports = async (file) => {
      imported = file;
      await (async () => load(file))().catch((error) => goOn(file, error));
      imported = undefined;
    };
  });

  onLoad(/[\\/](fresh-)?tape[\\/]lib[\\/]results\.js$/, ({ exports: { prototype } }) => {
    const push = prototype?.push;
    let harness;
    if (!push) return;
    prototype.push = function (test) {
      // Any later harness is one that a test has made.
      harness ??= this;
      const session = harness === this ? claim("tape") : undefined;
      if (session) {
        const file = loading.findLast((path) => OWN_FILE.test(path)) ?? imported ?? callerFile();
        session.note("prints TAP");
        if (session.isLeftOut(file)) test._skip = true;
        else listen(session, test, { file, name: file });
      }
      return push.call(this, test);
    };
  });
};

function listen(session, test, { file, name: parent }) {
  const name = `${parent} > ${test.name}`;
  const enter = (outcome) => session.enter(test, { test: { name, file, outcome } });
  let hasFailed = false;
  test.on("prerun", () => enter("failed"));
  test.on("test", (inner) => listen(session, inner, { file, name }));
  test.on("result", (result) => {
    if (typeof result === "string" || result.ok || result.todo) return;
    hasFailed = true;
    enter("failed");
  });
  test.on("end", () => enter(hasFailed ? "failed" : test._skip || test._todo || !test._cb ? "skipped" : "passed"));
}

function callerFile() {
  const places = new Error().stack.match(/(file:\/\/)?\/[^\n()]*(?=:\d+:\d+\)?$)/gm) ?? [];
  const paths = places.map((place) => (place.startsWith("file:") ? fileURLToPath(place) : place));
  return paths.find((path) => OWN_FILE.test(path) && !path.startsWith(__dirname)) ?? process.argv[1] ?? "";
}
