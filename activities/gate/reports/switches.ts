import { posix } from "node:path";

/**
 * Default reporters name no passing test. pytest and go take a switch from the environment. Jest, Vitest and unittest
 * have none, so a hook that Node or Python loads at its start has them write their results to a folder.
 *
 * CI keeps a runner from watching for changes, and -count keeps Go from repeating a result that it has cached.
 *
 * The same hooks narrow a negative control. DROVER_ONLY then holds the names of the planted files, without folder or
 * extension so that they outlast a build. A runner takes it out of the environment: one that a test starts runs whole.
 */

/** Gives the runner its own flags for a JSON report, unless the command asks for a report file itself. */
const NODE_HOOK = String.raw`
const [, runner] = /[\\/](jest|vitest)(?:\.m?js)?$/.exec(process.argv[1] ?? "") ?? [];
const only = process.env.DROVER_ONLY?.split("/") ?? [];
if (only.length > 0 && process.execArgv.includes("--test")) {
  delete process.env.DROVER_ONLY;
  // node:test has no flag to filter the files that it finds, but it starts a process for each.
  const { prototype } = require("node:child_process").ChildProcess, { spawn } = prototype;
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
  const flags = runner === "jest"
    ? has("--json") ? [] : ["--json", "--outputFile=" + file]
    : [...(has("--reporter") ? [] : ["--reporter=default"]), "--reporter=json", "--outputFile.json=" + file];
  const end = process.argv.indexOf("--");
  if (!has("--outputFile")) process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags, ...only);
}
`;

/** Waits for unittest to be imported, so that it changes neither which module that is nor what starting Python costs. */
const PYTHON_HOOK = String.raw`
import os, sys
from importlib.machinery import PathFinder

def record_results(result_class, folder):
    def wrap(method, outcome):
        original = getattr(result_class, method)
        def recording(self, test, *rest):
            import json
            os.environ.pop("DROVER_REPORTS", None)
            if method != "addSubTest" or rest[1] is not None:
                case = getattr(test, "test_case", test)
                record = {"name": case.id(), "file": type(case).__module__, "outcome": outcome}
                if record["file"] in ("unittest.loader", "unittest.suite"):
                    record = {"unloaded": getattr(case, "_testMethodName", None) or case.id().split("(")[-1][:-1]}
                if (outcome == "failed" or "name" in record) and (case is test) and (self, case.id()) != last[0]:
                    last[0] = (self, case.id()) if method == "addSubTest" else None
                    with open("%s/%d.json" % (folder, os.getpid()), "a") as file:
                        file.write(json.dumps(record) + "\n")
            return original(self, test, *rest)
        setattr(result_class, method, recording)
    last = [None]
    wrap("addSuccess", "passed")
    for method in ("addFailure", "addError", "addSubTest", "addUnexpectedSuccess"):
        wrap(method, "failed")
    for method in ("addSkip", "addExpectedFailure"):
        wrap(method, "skipped")

def leave_out_others(suite_module):
    only = os.environ["DROVER_ONLY"].split("/")
    is_kept = lambda test: any(each.__module__.split(".")[-1] in only for each in type(test).__mro__)
    run = suite_module.TestSuite.run
    def narrowed(self, *rest, **options):
        if os.environ.pop("DROVER_ONLY", None):
            def prune(suite):
                suite._tests = [prune(test) if hasattr(test, "_tests") else test for test in suite if hasattr(test, "_tests") or is_kept(test)]
                return suite
            prune(self)
        return run(self, *rest, **options)
    suite_module.TestSuite.run = narrowed

class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "drover_only":
            return PathFinder.find_spec(name, [os.path.dirname(__file__)])
        folder = os.environ.get("DROVER_REPORTS")
        spec = PathFinder.find_spec(name, path) if folder and name == "unittest.runner" else None
        if spec:
            execute = spec.loader.exec_module
            def exec_module(module):
                execute(module)
                record_results(module.TextTestResult, folder)
                if "DROVER_ONLY" in os.environ:
                    leave_out_others(sys.modules["unittest.suite"])
            spec.loader.exec_module = exec_module
        return spec

sys.meta_path.insert(0, Finder())
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
hidden = PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    from importlib.util import module_from_spec
    hidden.loader.exec_module(module_from_spec(hidden))
`;

/** Every module is still collected, since importing one may be what tampers. */
const PYTEST_PLUGIN = String.raw`
import os
only = os.environ.get("DROVER_ONLY", "").split("/")

def pytest_collection_modifyitems(items):
    if os.environ.pop("DROVER_ONLY", None):
        items[:] = [item for item in items if os.path.basename(item.nodeid.split("::")[0])[:-3] in only]
`;

const FOLDER = '"${TMPDIR:-/tmp}/drover-reports"';

const SWITCH_ON = `
mkdir -p ${FOLDER} && export DROVER_REPORTS=${FOLDER} || exit
printf %s "$1" > "$DROVER_REPORTS/hook.cjs"
printf %s "$2" > "$DROVER_REPORTS/sitecustomize.py"
if [ -n "$4" ]; then
  printf %s "$3" > "$DROVER_REPORTS/drover_only.py"
  export DROVER_ONLY="$4" PYTEST_ADDOPTS="$PYTEST_ADDOPTS -p drover_only"
fi
export DROVER_ROOT="$(pwd -P)"
cd "./$5" || exit 126
shift 5
export NODE_OPTIONS="$NODE_OPTIONS --require \\"$DROVER_REPORTS/hook.cjs\\""
export PYTHONPATH="$DROVER_REPORTS\${PYTHONPATH:+:$PYTHONPATH}"
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS -rfEp -o verbosity_test_cases=1"
export GOFLAGS="$GOFLAGS -count=1 -v"
export CI="\${CI-true}"
exec "$@"`;

/** The same command, in `folder`, with every runner that it may start told to name its tests, and to run `only` these files. */
export function withSwitches(argv: string[], only: string[] = [], folder = "."): string[] {
  const names = only.map((path) => posix.parse(path).name).join("/");
  return ["bash", "-c", SWITCH_ON, "bash", NODE_HOOK, PYTHON_HOOK, PYTEST_PLUGIN, names, folder, ...argv];
}

/** Prints the project's root on one line, and then what the hooks wrote. */
export const PRINT_WRITTEN = ["bash", "-c", `pwd -P; for file in ${FOLDER}/*.json; do cat "$file"; echo; done`];
