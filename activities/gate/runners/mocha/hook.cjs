// Listens to Mocha's runner beside whichever reporter the project chose.
const paths = require("node:path");

const DECLARES_TESTS = /\b(it|test|describe)(\.\w+)*[(`]/;

module.exports = ({ claim, onLoad, sourceOf }) => {
  /** The others are helpers, which the tests of any file may need. */
  const holdsTests = (file) => DECLARES_TESTS.test(sourceOf(file));

  onLoad(/[\\/]mocha[\\/]lib[\\/]mocha\.c?js$/, ({ exports }) => {
    const { prototype } = exports;
    if (!prototype?.run) return;
    const { loadFiles, loadFilesAsync, run } = prototype;
    let current;

    /** Undefined for a Mocha that a test has made. */
    function prepare(mocha) {
      if (current) return current.mocha === mocha ? current : undefined;
      const session = claim("Mocha");
      if (!session) return undefined;
      const files = mocha.files.map((file) => paths.resolve(file));
      mocha.files = mocha.files.filter((file) => !session.isLeftOut(file) || !holdsTests(file));
      // A helper never reports a test, so its failure is put down to the folder of all the files.
      const blame = (file) => ({ unloaded: file && holdsTests(file) ? paths.resolve(file) : folderOf(files) });
      current = { mocha, session, blame, exitsWithOne: mocha.suite.bail(), hasLoadError: false };
      mocha.suite.bail(false);
      mocha.options.bail = false;
      if (/^tap$/i.test(mocha._reporter?.name)) session.note("prints TAP");
      return current;
    }

    /** Yields each file to be loaded alone, and is thrown its error. Mocha itself would stop at the first. */
    function* oneByOne(state) {
      const { mocha, session, blame } = state;
      const { files, suite } = mocha;
      for (const file of files) {
        const [suites, tests] = [suite.suites.length, suite.tests.length];
        session.enter(file, blame(file));
        mocha.files = [file];
        const failure = yield;
        mocha.files = files;
        if (!failure) session.enter(file);
        else if (!holdsTests(file)) throw failure.error;
        else {
          console.error("\n Exception during run:", failure.error);
          [suite.suites.length, suite.tests.length] = [suites, tests];
          state.hasLoadError = true;
        }
      }
    }

    prototype.loadFiles = function (done) {
      const state = prepare(this);
      if (!state) return loadFiles.call(this, done);
      const steps = oneByOne(state);
      for (let failure; !steps.next(failure).done;) {
        try {
          failure = void loadFiles.call(this);
        } catch (error) {
          failure = { error };
        }
      }
      return done?.();
    };

    if (loadFilesAsync) {
      prototype.loadFilesAsync = async function (...options) {
        const state = prepare(this);
        if (!state || this.files.length === 0) return loadFilesAsync.apply(this, options);
        const steps = oneByOne(state);
        for (let failure; !steps.next(failure).done;) {
          failure = await loadFilesAsync.apply(this, options).catch((error) => ({ error }));
        }
        return undefined;
      };
    }

    prototype.run = function (done) {
      const state = prepare(this);
      if (!state) return run.call(this, done);
      // The exit code is the count of failures, and stays what it would have been had Mocha stopped.
      const end = (failures) => done?.(state.hasLoadError || (state.exitsWithOne && failures > 0) ? 1 : failures);
      return listen(run.call(this, end), state);
    };
  });
};

function listen(runner, { session, blame }) {
  // In parallel mode each event has a copy of the test.
  const keyOf = (test) => test.__mocha_id__ ?? test;
  const enter = (test, outcome) => {
    const file = test.file ? paths.resolve(test.file) : undefined;
    const name = [file, ...(test.titlePath?.() ?? [test.fullTitle()])].filter(Boolean).join(" > ");
    session.enter(keyOf(test), { test: { name, file, outcome } });
  };
  runner.on("test", (test) => enter(test, "failed"));
  runner.on("retry", (test) => session.enter(keyOf(test)));
  runner.on("pass", (test) => enter(test, "passed"));
  runner.on("pending", (test) => test.type === "hook" || enter(test, "skipped"));
  // A hook that fails is no test: there is none of that name once it is mended.
  runner.on("fail", (test) => (test.type === "test" ? enter(test, "failed") : session.enter(test, blame(test.file))));
  return runner;
}

function folderOf(files) {
  let folder = paths.dirname(files[0] ?? paths.resolve("test"));
  while (files.some((file) => paths.relative(folder, file).startsWith(".."))) folder = paths.dirname(folder);
  return folder === process.cwd() ? "." : folder;
}
