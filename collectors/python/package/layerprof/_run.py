"""Presents the results of a run."""

from __future__ import annotations

import functools
import html
import importlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _program

_temporary_runs: weakref.WeakValueDictionary[Path, Run] = weakref.WeakValueDictionary()


class Run:
    """The results of layerprof.profile(), or those that layerprof.load() opened. Jupyter shows them as a page."""

    def __init__(self, paths: Sequence[Path], flags: Sequence[str] = ()) -> None:
        self.path = paths[0]  # The commands of layerprof take this path as their input.
        self._arguments = [*flags, *map(str, paths)]
        self._unavailable: str | None = None  # This says why there are no results yet.
        self._recording: Path | None = None  # This file of the recording is removed when another run replaces it.
        # A temporary folder lasts as long as the Run that owns it.
        self._owners = [_temporary_runs.get(path) for path in paths]

    def _remember_recording(self) -> None:
        self._recording = max(self.path.glob("recording/*-0-0.lpr"), default=None)

    def _output(self, *flags: str) -> str:
        if self._unavailable:
            raise _program.Error(self._unavailable)
        if self._recording and not self._recording.exists():
            raise _program.Error(
                f"the recording in {self.path} has been replaced or removed; give each run its own folder"
            )
        return _program.report([*flags, *self._arguments])

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        """Every figure, as in report.json."""
        report: dict[str, Any] = json.loads(self._output("--format=json"))
        return report

    def rows(self, name: str = "layers", model: int | None = None) -> list[dict[str, Any]]:
        """Returns a table as one dict per row. It takes the arguments of table(), and needs no pandas."""
        table = json.loads(self._output("--format=json", *_program.flags_of({"table": name, "model": model})))
        return [dict(zip(table["columns"], row)) for row in table["rows"]]

    def table(self, name: str = "layers", model: int | None = None) -> Any:
        """Returns any table of `layerprof report --table` as a pandas DataFrame. An unknown figure is missing, not 0.

        `model` is a row of the table "models", counted from 1. The default is the model that takes most time.
        """
        try:
            pandas = importlib.import_module("pandas")
        except ImportError as error:
            raise ImportError("table() needs pandas; install it, or use rows()") from error
        table = json.loads(self._output("--format=json", *_program.flags_of({"table": name, "model": model})))
        frame = pandas.DataFrame(table["rows"], columns=table["columns"])
        # A column without any value would otherwise hold None, which cannot be summed or plotted.
        return frame.astype(dict.fromkeys(frame.columns[frame.isna().all()], float))

    def markdown(self) -> str:
        """Returns the summary and all tables, as in report.md."""
        return self._output("--format=md")

    def html(self) -> str:
        """Returns the interactive page, as in report.html."""
        return self._output("--format=html")

    def _repr_html_(self) -> str | None:
        """The frame keeps the page's styles and scripts apart from those of the notebook."""
        if self._unavailable:
            return None
        style = "width: 100%; height: 700px; border: 0; resize: vertical"
        # Without the base, a link within the page would load the notebook's own address into the frame.
        page = self.html().replace("<meta ", '<base href="about:srcdoc"><meta ', 1)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'

    def __repr__(self) -> str:
        if self._unavailable:
            return f"<layerprof.Run: {self._unavailable}>"
        models = [f"{model['label']} {model['duration_us'] / 1000:.3g} ms per step" for model in self.report["models"]]
        return f"<layerprof.Run: {', '.join(models[:3]) or 'no model'}{', ...' if models[3:] else ''}>"


def temporary_run() -> Run:
    """Returns a Run whose folder is removed along with it, but not by a forked child."""
    run, owner = Run([Path(tempfile.mkdtemp(prefix="layerprof-"))]), os.getpid()

    def remove(folder: Path) -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(run, remove, run.path)
    _temporary_runs[run.path] = run
    return run


def load(path: str | os.PathLike[str], *more_paths: str | os.PathLike[str], **options: object) -> Run:
    """Opens a run's folder, or another tool's profile. Raises layerprof.Error if that fails.

    The options are flags of `layerprof report`: warmup, step, peak_flops, peak_bandwidth, formula, depth and rank.
    """
    _program.check_options(options, (*_program.ANALYSIS_OPTIONS, "depth", "rank"))
    run = Run([Path(each).absolute() for each in (path, *more_paths)], _program.flags_of(options))
    run._remember_recording()
    run.report  # noqa: B018 (Bad input must raise now, and not when the results are first used.)
    return run
