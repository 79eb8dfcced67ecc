# Waits for unittest to be imported, so that it changes neither which module that is nor what starting Python costs.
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
