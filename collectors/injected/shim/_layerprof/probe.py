"""Compiles the operator probe against the program's own torch, which has no stable C++ ABI, and caches it."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from types import ModuleType

from . import launcher

SOURCES = Path(__file__).parents[2] / "probe"
DIGEST_BYTES = hashlib.sha256().digest_size


def build(torch: ModuleType) -> str:
    """Returns the path of the library. Raises RuntimeError or OSError with the cause and the fix."""
    root = Path(torch.__path__[0])
    libtorch = (root / "lib" / "libtorch_cpu.so").resolve()
    flags = [
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-w"),
        "-DNDEBUG",  # RecordFunction has a different layout without this.
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        *(f"-I{folder}" for folder in (SOURCES, root / "include")),
        f"-idirafter{libtorch.parents[1] / 'include'}",  # conda keeps the library and headers in its prefix.
        str(SOURCES / "collectors/injected/torch/probe.cpp"),
        *(f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"),
    ]
    installed = libtorch.stat()
    key = hashlib.sha256(repr((torch.__version__, str(root), installed.st_size, installed.st_mtime_ns)).encode())
    for source in sorted(SOURCES.rglob("*.*")):
        key.update(source.read_bytes())
    library = Path(launcher.cache, f"probe-{key.hexdigest()[:16]}.so")
    if not _is_intact(library):
        compiler = _find_compiler()
        library.parent.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # The ranks of a job all get here at the same time.
            if not _is_intact(library):
                _compile([*compiler, *flags], library, str(torch.__version__))
    return str(library)


def _is_intact(library: Path) -> bool:
    """Checks the digest at the end of a cached library, because loading a damaged library would kill the program."""
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-DIGEST_BYTES]).digest() == content[-DIGEST_BYTES:]


def _find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {chosen[0]}, which was not found" if chosen else "no C++ compiler was found"
    raise RuntimeError(f"{missing}. Install g++, or set CXX to a C++20 compiler.")


def _compile(command: list[str], library: Path, version: str) -> None:
    log = library.with_suffix(".log")
    heading = f"run {launcher.run}\n"
    # The other processes of a run do not repeat a failed compilation, but the next run tries again.
    if not (log.exists() and log.read_text(errors="replace").startswith(heading)):
        if os.isatty(2):
            os.write(2, f"layerprof: building the operator probe for torch {version} (first use only)\n".encode())
        partial = library.with_suffix(".partial")
        result = subprocess.run([*command, "-o", str(partial)], stdin=subprocess.DEVNULL, capture_output=True)
        if result.returncode == 0 and partial.exists():
            with partial.open("r+b") as file:
                file.write(hashlib.sha256(file.read()).digest())  # The loader ignores bytes after the last section.
            partial.replace(library)
            return
        log.write_bytes(os.fsencode(f"{heading}{shlex.join(command)}\n") + result.stdout + result.stderr)
    raise RuntimeError(f"the probe did not compile (it needs C++20 and torch 2.4 or later). See {log}.")
