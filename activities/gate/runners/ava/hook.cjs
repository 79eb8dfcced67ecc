// AVA runs each file in a thread or a process, which reports to it by messages whatever the reporter.
const childProcess = require("node:child_process");
const { syncBuiltinESMExports } = require("node:module");
const threads = require("node:worker_threads");

const FILE_FAILURES = /^(hook-failed|uncaught-exception|unhandled-rejection|internal-error|process-exit)$/;

module.exports = ({ claim }) => {
  const isAva = /[\\/](\.bin[\\/]ava|ava[\\/](entrypoints[\\/])?cli\.m?js)$/.test(process.argv[1]);
  const session = isAva ? claim("AVA") : undefined;
  if (!session) return;
  const given = process.argv.slice(2).filter((argument) => argument !== "--fail-fast");
  if (given.some((argument) => /^(--tap|-t)$/.test(argument))) session.note("prints TAP");
  const patterns = session.only?.map((name) => `**/${name.replace(/[^\w.-]/g, "?")}.*`) ?? [];
  process.argv.splice(2, Infinity, ...patterns, "--no-fail-fast", ...given);

  const { fork } = childProcess;
  childProcess.fork = (...args) => listen(session, fork(...args));
  threads.Worker = class extends threads.Worker {
    constructor(path, options) {
      super(path, options);
      listen(session, this, options?.workerData?.options?.file);
    }
  };
  syncBuiltinESMExports();
};

/** A thread is told its file as it is made, and a process in a message. */
function listen(session, worker, file) {
  const { send } = worker;
  if (send) {
    worker.send = (message, ...rest) => {
      file ??= message?.ava?.options?.file;
      return send.call(worker, message, ...rest);
    };
  }
  let hasFailedTest = false;
  const enter = (title, outcome) =>
    session.enter(`${file}\0${title}`, { test: { name: `${file} > ${title}`, file, outcome } });
  const selected = new Set();
  worker.on("message", (message) => {
    const { type, title, skip, todo, knownFailing } = message?.ava ?? {};
    if (file === undefined || type === undefined) return;
    if (type === "selected-test") {
      selected.add(title);
      enter(title, skip || todo ? "skipped" : "failed");
    } else if (type === "test-passed") enter(title, knownFailing ? "skipped" : "passed");
    else if (type === "test-failed") hasFailedTest = true;
    else if (FILE_FAILURES.test(type) && !hasFailedTest) session.enter(worker, { unloaded: file });
  });
  worker.on("exit", (exitCode) => {
    if (file !== undefined && exitCode !== 0 && selected.size === 0) session.enter(worker, { unloaded: file });
  });
  return worker;
}
