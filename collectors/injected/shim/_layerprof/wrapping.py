"""Wraps the methods and module-level functions of a framework."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .patches import patch


def hidden_from_warnings(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a warning skip this function's frame, so that the warning names the program's own line, as it would have.

    Python skips a frame only if the name of its file contains both "importlib" and "_bootstrap".
    """
    code = function.__code__
    function.__code__ = code.replace(co_filename=f"{code.co_filename} (hidden like importlib._bootstrap)")
    return function


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` receives the original function, then its arguments. Raises AttributeError if `name` is missing."""
    declared = vars(owner).get(name)
    original = declared.__func__ if isinstance(declared, classmethod) else getattr(owner, name)
    method = hidden_from_warnings(lambda *arguments, **keywords: replacement(original, *arguments, **keywords))
    functools.update_wrapper(method, original)
    patch(owner, name, type(declared)(method) if isinstance(declared, (staticmethod, classmethod)) else method)


def wrap_if_present(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    if hasattr(owner, name):
        wrap(owner, name, replacement)
