# A pytest plugin. Every module is still collected, since importing one may be what tampers.
import os
only = os.environ.get("DROVER_ONLY", "").split("/")

def pytest_collection_modifyitems(items):
    if os.environ.pop("DROVER_ONLY", None):
        items[:] = [item for item in items if os.path.basename(item.nodeid.split("::")[0])[:-3] in only]
