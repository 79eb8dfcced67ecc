// Jest's flags for a report change what it prints, so this takes the results from the function that runs it.
const OUTCOMES = { passed: "passed", failed: "failed" };

module.exports = ({ claim, onLoad }) => {
  onLoad(/[\\/]@jest[\\/]core[\\/]build[\\/](index|jest)\.js$/, (core) => {
    const { runCLI, SearchSource } = core.exports;
    if (!runCLI || !SearchSource) return;
    async function recorded(argv, ...rest) {
      const session = claim("Jest");
      if (!session) return runCLI(argv, ...rest);
      const found = watchSearch(SearchSource, session);
      const flags = { ...argv, bail: 0, ...(session.only && { passWithNoTests: true }) };
      const answer = await runCLI(flags, ...rest).finally(() => found.forEach((file) => session.enter(file)));
      for (const result of answer.results.testResults) enterFile(session, result);
      return answer;
    }
    core.exports = { __esModule: true, ...core.exports, runCLI: recorded };
  });
};

/** The files that it finds count as unloaded until it is done, since a test can end the process. */
function watchSearch({ prototype }, session) {
  const found = [];
  const { getTestPaths } = prototype;
  prototype.getTestPaths = async function (config, ...rest) {
    const result = await getTestPaths.call(this, config, ...rest);
    const tests = result.tests.filter(({ path }) => !session.isLeftOut(path));
    for (const { path } of config.listTests ? [] : tests) {
      found.push(path);
      session.enter(path, { unloaded: path });
    }
    return { ...result, tests };
  };
  return found;
}

function enterFile(session, result) {
  const { testFilePath: file, testResults, testExecError } = result;
  if (testExecError && testResults.length === 0) session.enter(result, { unloaded: file });
  for (const test of testResults) {
    const name = [file, ...test.ancestorTitles, test.title].filter(Boolean).join(" > ");
    session.enter(test, { test: { name, file, outcome: OUTCOMES[test.status] ?? "skipped" } });
  }
}
