"""Runs a function as soon as the program has imported a module."""

from __future__ import annotations

import sys

from . import native, patches

TYPE_CHECKING = False  # Importing typing would slow down the start of every Python process.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Watcher:
    """An import finder that only wraps the loaders that the other finders return.

    It stays installed after a lookup, because a program may look a module up without loading it.
    """

    def __init__(self) -> None:
        self.waiting: dict[str, Callable[[ModuleType], None]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self._watch(spec)
                return spec
        return None

    def _watch(self, spec: ModuleSpec) -> None:
        loader = spec.loader
        if loader is None or isinstance(loader, type) or not hasattr(loader, "__dict__"):
            return
        execute = loader.exec_module

        def execute_then_notify(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if (action := self.waiting.pop(module.__name__, None)) is not None:
                _attach(action, module)

        vars(loader)["exec_module"] = execute_then_notify


_watcher = _Watcher()


def watch() -> None:
    def unwatch() -> None:
        _watcher.waiting.clear()
        # The list is replaced, because another thread may be going through it.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _watcher]

    sys.meta_path.insert(0, _watcher)
    patches.on_removal(unwatch)


def _attach(action: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        action(module)
    except Exception as error:
        native.note("collector_failed", f"Could not attach to {module.__name__}: {error!r}.")


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    if sys.modules.get(name) is not None:
        _attach(action, sys.modules[name])
    else:
        _watcher.waiting[name] = action
