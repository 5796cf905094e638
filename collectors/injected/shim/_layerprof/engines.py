"""Hooks the internals of an engine that generates text, such as vLLM, so that no hook can harm the engine.

An engine's internals change from release to release. The first hook that fails switches all of the engine's hooks off
and leaves a note. The engine's modules are then recorded as those of any PyTorch program.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from . import imports, native, patches, wrapping


def model_name(name_or_path: str) -> str:
    """Returns the model's name without its owner or its folder."""
    path = PurePosixPath(name_or_path)
    # Hugging Face's cache keeps a model in the folder models--OWNER--NAME/snapshots/COMMIT.
    return path.parent.parent.name.rpartition("--")[2] if path.parent.name == "snapshots" else path.name


def _require_module(package: ModuleType, name: str) -> None:
    """Looks for the module's file, because importing the module early could change how the engine starts."""
    *folders, stem = name.split(".")
    if not any(any(Path(root, *folders).glob(f"{stem}*")) for root in package.__path__):
        raise ImportError(f"it has no module {package.__name__}.{name}")


class EngineHooks:
    """Holds the hooks of one engine in one process.

    `title` names the engine in the note, as in "vLLM 0.32.0". `on_failure` closes whatever the hooks have left open.
    """

    def __init__(self, title: str, on_failure: Callable[[], None] = lambda: None) -> None:
        self.title = title
        self.on_failure = on_failure
        self.is_on = True
        self._hooked: set[tuple[type, str]] = set()
        # The program may keep a hooked method that it has bound, and that hook must add no others.
        patches.on_removal(functools.partial(setattr, self, "is_on", False))

    def run(self, action: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Returns the result of `action`. Returns None if `action` fails, or if the hooks are off."""
        try:
            return action(*arguments, **keywords) if self.is_on else None
        except Exception as error:
            self._switch_off(error)
            return None

    def wrap(
        self,
        owner: object,
        name: str,
        before: Callable[..., Any],
        after: Callable[[Any, Any, bool], None] | None = None,
    ) -> None:
        """Surrounds the method `name` of a class or an object. Raises AttributeError if the method is missing.

        `before` receives the method's arguments. If it returns a state other than None, `after` then receives that
        state, the method's result and whether the method raised. `after` runs even if the hooks were switched off
        during the method, so that it can close what `before` opened.
        """

        def finish(state: object, result: object, failed: bool) -> None:
            try:
                if state is not None and after is not None:
                    after(state, result, failed)
            except Exception as error:
                self._switch_off(error)

        @wrapping.hidden_from_warnings
        def hooked(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
            state = self.run(before, *arguments, **keywords)
            try:
                result = original(*arguments, **keywords)
            except BaseException:
                finish(state, None, True)
                raise
            finish(state, result, False)
            return result

        wrapping.wrap(owner, name, hooked)

    def wrap_once(
        self,
        owner: type,
        name: str,
        before: Callable[..., Any],
        after: Callable[[Any, Any, bool], None] | None = None,
    ) -> None:
        """Wraps a method in the class that defines it, unless it is wrapped already."""
        definer = next((base for base in owner.__mro__ if name in vars(base)), owner)
        if (definer, name) not in self._hooked:
            self.wrap(definer, name, before, after)
            self._hooked.add((definer, name))

    def after_import(self, package: ModuleType, name: str, action: Callable[[ModuleType], None]) -> None:
        """Runs `action` once the engine has imported its module `name`. The hooks fail if there is no such module."""
        self.run(_require_module, package, name)
        imports.after_import(f"{package.__name__}.{name}", functools.partial(self.run, action))

    def _switch_off(self, error: Exception) -> None:
        if not self.is_on:
            return
        self.is_on = False
        self.on_failure()
        # The text of any other error may quote a value, such as a prompt or a request's id.
        cause = str(error) if isinstance(error, (AttributeError, ImportError)) else type(error).__name__
        native.note(
            "engine_unsupported",
            f"The internals of {self.title} are not as layerprof expects ({cause}). Its modules are recorded as plain "
            "PyTorch layers, without phases or requests.",
        )
