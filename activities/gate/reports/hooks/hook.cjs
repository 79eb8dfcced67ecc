// Gives the runner its own flags for a JSON report, unless the command asks for a report file itself.
const [, runner] = /[\\/](jest|vitest)(?:\.m?js)?$/.exec(process.argv[1] ?? "") ?? [];
const only = process.env.DROVER_ONLY?.split("/") ?? [];
if (only.length > 0 && process.execArgv.includes("--test")) {
  delete process.env.DROVER_ONLY;
  // node:test has no flag to filter the files that it finds, but it starts a process for each.
  const { prototype } = require("node:child_process").ChildProcess,
    { spawn } = prototype;
  prototype.spawn = function (options) {
    const isTest = options.envPairs?.some((pair) => pair.startsWith("NODE_TEST_CONTEXT="));
    const isLeftOut = isTest && !options.args.some((word) => only.includes(require("node:path").parse(word).name));
    return spawn.call(this, isLeftOut ? { ...options, file: "/bin/sh", args: ["sh", "-c", ":"] } : options);
  };
}
const has = (flag) => process.argv.some((argument) => argument.startsWith(flag));
if (runner && process.env.DROVER_REPORTS && require("node:worker_threads").isMainThread) {
  const file = process.env.DROVER_REPORTS + "/" + process.pid + ".json";
  // A runner that a test starts is no part of this suite.
  delete process.env.DROVER_REPORTS;
  delete process.env.DROVER_ONLY;
  const flags =
    runner === "jest"
      ? has("--json")
        ? []
        : ["--json", "--outputFile=" + file]
      : [...(has("--reporter") ? [] : ["--reporter=default"]), "--reporter=json", "--outputFile.json=" + file];
  const end = process.argv.indexOf("--");
  if (!has("--outputFile")) process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags, ...only);
}
