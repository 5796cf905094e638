"""Changes attributes of the program's modules and classes, and remembers how to put them back."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MISSING = object()

# These actions undo what layerprof has changed, and run in reverse order. A process that `layerprof run` started never
# runs them.
_undo: list[Callable[[], object]] = []


def on_removal(action: Callable[[], object]) -> None:
    _undo.append(action)


def patch(owner: object, name: str, value: object) -> None:
    original = vars(owner).get(name, _MISSING)
    setattr(owner, name, value)
    installed = vars(owner).get(name)

    def restore() -> None:
        # If the program has patched the same attribute since, its patch stays, and calls a hook that does nothing.
        if vars(owner).get(name) is installed:
            delattr(owner, name) if original is _MISSING else setattr(owner, name, original)

    on_removal(restore)


def remove_all() -> None:
    while _undo:
        _undo.pop()()
