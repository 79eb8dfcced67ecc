# Gives pytest a plugin that records its tests, narrows them, and has it run on after a failure.
import os

INTERRUPTED, NO_TESTS = 2, 5

class Plugin:
    def __init__(self, config, session, tools):
        self.config, self.session, self.tools = config, session, tools
        self.outcomes, self.is_narrowed = {}, "DROVER_ONLY" in os.environ
        self.would_be_interrupted = self.stops_at_load_error = False

    def name_of(self, node_id):
        return self.config.cwd_relative_nodeid(node_id)

    def enter(self, node_id, outcome):
        name = self.name_of(node_id)
        if self.session:
            self.session.enter(node_id, test={"name": name, "file": name.split("::")[0], "outcome": outcome})

    def pytest_sessionstart(self):
        option = self.config.option
        self.stops_at_load_error = not option.continue_on_collection_errors and not getattr(option, "numprocesses", None)
        option.maxfail, option.continue_on_collection_errors = 0, True

    def pytest_collectstart(self, collector):
        self.pytest_collection_finish()
        if self.session and collector.nodeid.endswith(".py"):
            self.session.enter("loading", unloaded=self.name_of(collector.nodeid))

    def pytest_collection_finish(self):
        if self.session:
            self.session.enter("loading")

    def pytest_collectreport(self, report):
        self.pytest_collection_finish()
        self.would_be_interrupted |= report.failed and self.stops_at_load_error
        if self.session and report.failed:
            self.session.enter("load " + report.nodeid, unloaded=self.name_of(report.nodeid) or ".")

    def pytest_collection_modifyitems(self, items):
        # Every module is still collected, since importing one may be what tampers.
        only = self.tools.take_only()
        if only:
            items[:] = [item for item in items if os.path.basename(item.nodeid.split("::")[0])[:-3] in only]

    def pytest_runtest_logstart(self, nodeid):
        self.outcomes.pop(nodeid, None)
        self.enter(nodeid, "failed")

    def pytest_runtest_logreport(self, report):
        # A test has a report for its set-up, each subtest, itself and its teardown.
        is_telling = report.failed or report.skipped or (report.passed and report.when == "call")
        if is_telling and self.outcomes.get(report.nodeid) != "failed":
            self.outcomes[report.nodeid] = report.outcome

    def pytest_runtest_logfinish(self, nodeid):
        self.enter(nodeid, self.outcomes.get(nodeid, "skipped"))

    def pytest_sessionfinish(self, session):
        if self.would_be_interrupted:
            session.exitstatus = INTERRUPTED
        elif self.is_narrowed and session.exitstatus == NO_TESTS:
            session.exitstatus = 0

def install(module, tools):
    flags = os.environ.get("DROVER_PYTEST_FLAGS", "")
    os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "").replace(flags, "")
    configure = module.Config._do_configure
    def with_plugin(config):
        # A worker of xdist has no session, and still collects.
        session = tools.claim("pytest")
        if session or (hasattr(config, "workerinput") and "DROVER_ONLY" in os.environ):
            config.pluginmanager.register(Plugin(config, session, tools))
        return configure(config)
    module.Config._do_configure = with_plugin
