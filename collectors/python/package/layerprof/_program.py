"""Finds and runs the layerprof program, which does all recording and analysis for this package."""

from __future__ import annotations

import os
import shutil
import subprocess
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

ANALYSIS_OPTIONS = ("warmup", "step", "peak_flops", "peak_bandwidth", "formula")


class Error(Exception):
    """layerprof could not record or report. The text names the cause."""


def find_program() -> str:
    """A wheel puts the program in its environment's `bin`, and a checkout has it in `build/bin`."""
    for folder in Path(__file__).resolve().parents[1:5]:
        for prefix in (folder, folder / "build"):
            if (prefix / "lib" / "layerprof").is_dir() and os.access(prefix / "bin" / "layerprof", os.X_OK):
                return str(prefix / "bin" / "layerprof")
    if found := shutil.which("layerprof"):
        return found
    raise Error("the layerprof program is neither beside this package nor on PATH; install it with pip")


def check_options(options: Mapping[str, object], known: Sequence[str]) -> None:
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"{unknown[0]} is not an option; the options are {', '.join(known)}")


def flags_of(options: Mapping[str, object]) -> list[str]:
    """Turns keywords such as `peak_flops` into flags. A list repeats its flag, and None leaves the flag out."""
    return [
        f"--{name.replace('_', '-')}={each}"
        for name, value in options.items()
        for each in (value if isinstance(value, (list, tuple)) else [value])
        if each is not None
    ]


def messages_in(errors: bytes) -> list[str]:
    prefix = "layerprof: "
    return [line[len(prefix) :] for line in errors.decode(errors="replace").splitlines() if line.startswith(prefix)]


def error_in(errors: bytes, status: int) -> Error:
    return Error((messages_in(errors) or [f"layerprof ended with status {status}"])[-1].removesuffix("; see --help"))


def report(arguments: Iterable[str]) -> str:
    """Returns the output of `layerprof report`. What the program says about that output becomes warnings."""
    result = subprocess.run([find_program(), "report", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode != 0:
        raise error_in(result.stderr, result.returncode)
    for message in messages_in(result.stderr):
        warnings.warn(message, stacklevel=4)
    return result.stdout.decode()
