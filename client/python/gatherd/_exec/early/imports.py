"""Installs each module's hooks as soon as that module has run."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .hooks import OBSERVERS, install

_searching: set[str] = set()


def find_spec(name: str, path: Any, target: Any) -> ModuleSpec | None:
    """As a finder of `sys.meta_path`. It leaves the search itself to the others."""
    if name not in OBSERVERS or name in _searching:
        return None
    _searching.add(name)
    try:
        finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
        spec = next(filter(None, (one.find_spec(name, path, target) for one in finders)), None)
    finally:
        _searching.discard(name)
    if spec and hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
        _install_after_running(spec.loader, name)
    return spec


def _install_after_running(loader: Any, name: str) -> None:
    """The module keeps its own loader, which others may look at, or use for further modules."""
    run = loader.exec_module
    is_due = True

    def exec_module(module: ModuleType) -> None:
        nonlocal is_due
        run(module)
        if is_due and module.__name__ == name:
            is_due = False
            install(module)

    loader.exec_module = exec_module


# A .pth file may have imported some already.
for _name in OBSERVERS.keys() & sys.modules.keys():
    install(sys.modules[_name])
