"""Every Python below `gatherd exec` runs this as it starts, so it imports nothing new.

The hooks come from that Python's own gatherd, and only once it imports a library that has some.
"""

import os
import sys

HERE = os.path.dirname(__file__)
LIBRARIES = ("torch", "wandb", "mlflow", "tensorboardX")
# Under this name the package `gatherd._exec.early` is loaded without `gatherd` and its extension.
EARLY = "_gatherd_early"


def note(members):
    try:
        with open(os.path.join(HERE, "notes"), "ab") as notes:
            notes.write(("{" + members + "}\n").encode())
    except OSError:
        pass


def early(module):
    """None if this Python cannot have it."""
    import importlib.util
    import json

    try:
        if EARLY not in sys.modules:
            package = importlib.util.find_spec("gatherd")
            path = os.path.join(os.path.dirname(package.origin), "_exec", "early", "__init__.py")
            spec = importlib.util.spec_from_file_location(EARLY, path)
            loaded = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(loaded)
            sys.modules[EARLY] = loaded
        return importlib.import_module(EARLY + "." + module)
    except Exception:
        note('"lacks_gatherd":' + json.dumps(ascii(sys.executable)[1:-1]))


class GatherdFinder:
    has_looked = False
    hooks = None

    def look(self):
        self.has_looked = True
        self.hooks = early("imports")

    def find_spec(self, name, path=None, target=None):
        if not self.has_looked and name in LIBRARIES:
            self.look()
        return self.hooks and self.hooks.find_spec(name, path, target)


def tell_of_error(pid):
    if os.getpid() == pid and hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        module = early("early_exit")
        if module:
            module.tell_of(sys.last_value)


def start():
    import atexit

    finder = GatherdFinder()
    sys.meta_path.insert(0, finder)
    if any(name in sys.modules for name in LIBRARIES):
        finder.look()
    if "GATHERD_EXEC_RANK" not in os.environ:
        size = os.environ.get("WORLD_SIZE", "")
        note('"python":' + (size if size.isdigit() and len(size) < 8 else "0"))
        atexit.register(tell_of_error, os.getpid())


sys.path[:] = [entry for entry in sys.path if entry != HERE]
# Of two nested `gatherd exec`s, the inner one counts.
if sys.version_info[0] > 2 and os.environ.get("GATHERD_EXEC") == HERE:
    start()
# The one that this has hidden takes its name. Python ignores the ImportError if there is none.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
