# Records what unittest's text runner is told, narrows its suite, and has it run on after a failure.
import functools, sys

OUTCOMES = {"addSuccess": "passed", "addSkip": "skipped", "addExpectedFailure": "skipped", "addFailure": "failed",
            "addError": "failed", "addSubTest": "failed", "addUnexpectedSuccess": "failed"}

def before(owner, name, listener):
    original = getattr(owner, name)
    @functools.wraps(original)
    def wrapped(*args, **options):
        listener(*args)
        return original(*args, **options)
    setattr(owner, name, wrapped)

class Recorder:
    def __init__(self, tools):
        self.tools, self.session, self.count = tools, None, 0
        self.result = self.outcome = None

    def enter(self, key, **entry):
        self.session = self.session or self.tools.claim("unittest")
        if self.session:
            self.session.enter(key, **entry)

    def enter_case(self, case, outcome):
        file = type(case).__module__
        if file not in ("unittest.loader", "unittest.suite"):
            self.enter(self.count, test={"name": case.id(), "file": file, "outcome": outcome})
        elif outcome == "failed":
            # These stand for a module that did not load, or a set-up that failed.
            self.enter(self.count, unloaded=getattr(case, "_testMethodName", None) or case.id().split("(")[-1][:-1])
        else:
            self.enter(self.count)

    def start(self, result, test):
        # A result that starts while a test runs is that test's own.
        if self.result is None:
            self.result, self.outcome, result.failfast = result, None, False
            self.count += 1
            self.enter_case(test, "failed")

    def add(self, method, result, test, *rest):
        if self.result not in (None, result) or (method == "addSubTest" and rest[1] is None):
            return
        if self.result is None:
            self.count += 1
        elif self.outcome == "failed":
            return
        self.outcome = OUTCOMES[method]
        self.enter_case(getattr(test, "test_case", test), self.outcome)

    def stop(self, result, _):
        if result is self.result:
            self.result = None
            if self.outcome is None:
                self.enter(self.count)

    def watch_loading(self, loader, method):
        """A module counts as unloaded while it loads, since it can end the process."""
        load = getattr(loader, method)
        def watched(this, name, *rest):
            if self.result is not None:
                return load(this, name, *rest)
            self.enter("loading", unloaded=name)
            try:
                loaded = load(this, name, *rest)
            except BaseException:
                # Discovery makes a test of the error. A module that the command names takes the runner down.
                if method != "loadTestsFromName":
                    self.enter("loading")
                raise
            self.enter("loading")
            return loaded
        setattr(loader, method, watched)

def leave_out_others(tools, suite, *_):
    only = tools.take_only()
    is_kept = lambda test: any(each.__module__.split(".")[-1] in only for each in type(test).__mro__)
    is_unloaded = lambda test: type(test).__module__ == "unittest.loader" and test.id().split(".")[-1] in only
    def prune(suite):
        kept = [test for test in suite if hasattr(test, "_tests") or is_kept(test) or is_unloaded(test)]
        suite._tests = [prune(test) if hasattr(test, "_tests") else test for test in kept]
        return suite
    if only:
        prune(suite)

def install(module, tools):
    recorder, loader = Recorder(tools), sys.modules["unittest.loader"].TestLoader
    before(module.TextTestResult, "startTest", recorder.start)
    before(module.TextTestResult, "stopTest", recorder.stop)
    for method in OUTCOMES:
        before(module.TextTestResult, method, functools.partial(recorder.add, method))
    recorder.watch_loading(loader, "_get_module_from_name")
    recorder.watch_loading(loader, "loadTestsFromName")
    # Whoever got this far has caught the error.
    before(module.TextTestRunner, "run", lambda *_: recorder.session and recorder.result is None and recorder.enter("loading"))
    before(sys.modules["unittest.suite"].TestSuite, "run", functools.partial(leave_out_others, tools))
