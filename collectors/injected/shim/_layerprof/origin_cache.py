"""Stores the origins of compiled code in layerprof's own cache, for later runs that load the code.

A file that is missing or truncated reads as None. The program's own caches and artifacts are only read.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from . import launcher
from .compiled_frames import Frame, Piece

# A change to one of these files may change what is stored.
WRITERS = ("compiled_frames.py", "kernel_origins.py", "module_paths.py", "origin_cache.py")


def _file_for(contents: bytes) -> Path:
    key = hashlib.sha256(contents)
    for name in WRITERS:
        key.update(Path(__file__).with_name(name).read_bytes())
    return Path(launcher.cache, "inductor", f"{key.hexdigest()[:32]}.json")


def _file_for_code(call: Any) -> Path:
    """The code's comments are left out, because they contain per-process compilation numbers."""
    return _file_for(re.sub(rb"(?m)^\s*#.*", b"", Path(call.__globals__["__file__"]).read_bytes()))


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_text())
    except (OSError, ValueError):
        return None


def _write(file: Path, value: object) -> None:
    with contextlib.suppress(OSError):
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(value))


def origins_of(call: Any) -> Any:
    """Returns what kernel_origins.describe gave for this generated code."""
    return _read(_file_for_code(call))


def store_origins(call: Any, origins: dict[str, Any]) -> None:
    """Graphs with different modules may give the same code, so the nodes that are stored for other graphs are kept."""
    file = _file_for_code(call)
    if (stored := _read(file)) and stored["calls"] == origins["calls"]:
        origins = origins | {"nodes": stored["nodes"] | origins["nodes"]}
    _write(file, origins)


def frame_of(artifact: bytes) -> Frame:
    """Returns the frame that an artifact of aot_compile was made from. It is empty if layerprof did not see that."""
    if not (stored := _read(_file_for(artifact))):
        return Frame()
    pieces = {name: Piece.from_json(**piece) for name, piece in stored["pieces"].items()}
    return Frame(whole=Piece.from_json(**stored["whole"]), pieces=pieces)


def store_frame(artifact: bytes, frame: Frame) -> None:
    pieces = {name: dataclasses.asdict(piece) for name, piece in frame.pieces.items()}
    _write(_file_for(artifact), {"whole": dataclasses.asdict(frame.whole), "pieces": pieces})
