"""Loads the shim into a process for `layerprof attach`. Python runs this file between two lines of the main thread.

The work is done on a new thread, so the main thread goes on at once. No error may reach the program or its output.
"""

import _thread
import contextlib
import importlib
import importlib.util
import os
import re
import socket
import struct
import sys
import warnings
from typing import Any

# fork() warns in a process that has several threads, which this process may have only because of the new thread.
IGNORE_FORK_WARNING = ("ignore", re.compile(r"This process .* is multi-threaded"), DeprecationWarning, None, 0)


def _load_shim() -> None:
    """The shim's folder is not put on sys.path, because it also holds a sitecustomize."""
    path = os.path.join(os.path.dirname(__file__), "_layerprof", "__init__.py")
    spec = importlib.util.spec_from_file_location("_layerprof", path)
    if "_layerprof" not in sys.modules and spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _record(address: bytes, filters: Any) -> None:
    with contextlib.suppress(Exception), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel:
        channel.settimeout(None)  # The program may have set a default.
        channel.connect(b"\0" + address)
        # If the launcher has given up, anyone may have taken its address.
        _, user, _ = struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user in (0, os.geteuid()):
            _load_shim()
            importlib.import_module("_layerprof.late_start").record_for_attach(channel)
    with contextlib.suppress(ValueError):
        filters.remove(IGNORE_FORK_WARNING)


if __name__ == "layerprof_attach":
    warning_filters: Any = warnings.filters
    warning_filters.insert(0, IGNORE_FORK_WARNING)
    _thread.start_new_thread(_record, (globals()["address"], warning_filters))
