# Every Python process of a check loads this first. A runner's hook, after-MODULE.py, waits for that module to be
# imported, so that it changes neither which module that is nor what starting Python costs.
import os, sys
from importlib.machinery import PathFinder

FOLDER = os.path.dirname(__file__)
HOOKS = {name[6:-3]: os.path.join(FOLDER, name) for name in os.listdir(FOLDER) if name.startswith("after-")}

class Session:
    """Where a runner's hook writes down its tests. records.ts reads the entries."""

    def __init__(self, runner):
        import json
        # Tests replace such functions with mocks.
        self.encode, self.write = json.JSONEncoder().encode, os.write
        self.runner, self.prefix = runner, os.urandom(8).hex()
        self.file = os.open("%s/%d.json" % (FOLDER, os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def enter(self, key, **entry):
        """Replaces what was entered under the same key. With no entry, it withdraws that."""
        entry.update(runner=self.runner, id="%s %s" % (self.prefix, key))
        self.write(self.file, (self.encode(entry) + "\n").encode())

class Tools:
    """A runner that a test starts is no part of the suite, so each of these answers once."""

    def claim(self, runner):
        return Session(runner) if os.environ.pop("DROVER_REPORTS", None) else None

    def take_only(self):
        """The names of the modules that the run is narrowed to, or None."""
        paths = os.environ.pop("DROVER_ONLY", None)
        return paths and [os.path.splitext(os.path.basename(path))[0] for path in paths.split("\n")]

class Finder:
    def find_spec(self, name, path=None, target=None):
        is_wanted = name in HOOKS and ("DROVER_REPORTS" in os.environ or "DROVER_ONLY" in os.environ)
        spec = PathFinder.find_spec(name, path) if is_wanted else None
        if spec:
            execute = spec.loader.exec_module
            def exec_module(module):
                execute(module)
                hook = {"__name__": "drover_hook"}
                with open(HOOKS[name]) as file:
                    exec(compile(file.read(), HOOKS[name], "exec"), hook)
                hook["install"](module, Tools())
            spec.loader.exec_module = exec_module
        return spec

sys.meta_path.insert(0, Finder())
sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
hidden = PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    from importlib.util import module_from_spec
    hidden.loader.exec_module(module_from_spec(hidden))
