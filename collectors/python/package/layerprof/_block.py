"""Records a block of Python. A helper process does the work of `layerprof run`, and the shim records the layers."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import _program
from ._run import Run, temporary_run

MAX_MESSAGE_BYTES = 1 << 16
NOT_STARTED = "the block of layerprof.profile() has not started"
OPTIONS = ("detail", "events", "max_size", *_program.ANALYSIS_OPTIONS)


def _late_start(offer: bytes) -> Any:
    """Imports the shim's module. The shim's folder is not put on sys.path, because it also holds a sitecustomize."""
    if "_layerprof" not in sys.modules:
        prefix = b"LAYERPROF_SHIM="
        folder = next(os.fsdecode(entry[len(prefix) :]) for entry in offer.split(b"\0") if entry.startswith(prefix))
        spec = importlib.util.spec_from_file_location("_layerprof", Path(folder, "_layerprof", "__init__.py"))
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return importlib.import_module("_layerprof.late_start")


@contextlib.contextmanager
def _helper(flags: list[str], run: Run) -> Iterator[socket.socket]:
    """Yields the channel to the helper. Afterwards this waits for the helper, and sets whether `run` has results."""
    is_in_job = getattr(sys.modules.get("_layerprof.launcher"), "started_process", False)
    command = [_program.find_program(), "attach", str(os.getpid()), "--block", *flags, *["--in-job"] * is_in_job]
    channel, helper_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with channel, tempfile.TemporaryFile() as errors:
        channel.settimeout(None)  # The program may have set a default.
        with helper_end:
            # In a session of its own, the helper survives Ctrl-C and Jupyter's interrupt.
            helper = subprocess.Popen(
                command, stdin=helper_end.fileno(), stdout=errors, stderr=errors, start_new_session=True
            )
        owner = os.getpid()
        try:
            yield channel
        finally:
            if os.getpid() == owner:
                channel.shutdown(socket.SHUT_RDWR)
                status = helper.wait()
                errors.seek(0)
                # If the program ignores SIGCHLD, the status is always 0.
                has_failed = status != 0 or not (run.path / "report.json").exists() or run._unavailable == NOT_STARTED
                run._unavailable = str(_program.error_in(errors.read(), status)) if has_failed else None
                run._remember_recording()


@contextlib.contextmanager
def profile(
    output: str | os.PathLike[str] | None = None, *, stacks: bool = False, gpu: bool = True, **options: object
) -> Iterator[Run]:
    """Records all threads of this process while the block runs. The results are ready when the block ends, even if it
    raises.

    `output` is a folder that keeps the recording and the reports. `stacks` samples native stacks. The other options are
    flags of `layerprof run`: detail, events, max_size, warmup, step, peak_flops, peak_bandwidth and formula.
    """
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise _program.Error("layerprof can record only CPython with its global interpreter lock")
    _program.check_options(options, OPTIONS)
    run = temporary_run() if output is None else Run([Path(output).absolute()])
    run._unavailable = NOT_STARTED
    flags = _program.flags_of({"output": run.path, **options})
    flags += ["--no-stacks"] * (not stacks) + ["--no-gpu"] * (not gpu)
    owner = os.getpid()
    with _helper(flags, run) as channel:
        if offer := channel.recv(MAX_MESSAGE_BYTES):
            run._unavailable = "the block of layerprof.profile() has not ended yet"
            late_start = _late_start(offer)
            recording = late_start.LateRecording(channel)
            try:
                try:
                    recording.start(late_start.parse_variables(offer))
                except (late_start.RecordingError, OSError) as error:
                    raise _program.Error(str(error)) from None
                yield run
            finally:
                if os.getpid() == owner:
                    recording.stop()
    if run._unavailable and os.getpid() == owner:
        raise _program.Error(run._unavailable)
