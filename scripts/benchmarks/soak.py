"""Captures a paused, threaded server 50 times in 30 minutes, and kills every fifth capture.

A server without layerprof gets the same requests. Every answer must be the same from both, the job's descriptors must
not grow, and its memory must grow no more than that server's.
SOAK_MINUTES shortens the run.
"""

import contextlib
import http.client
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness import HERE, LAYERPROF, print_table

CAPTURES = 50
SETTLING_CAPTURES = 10  # The shared buffers and the heap reach their size in these.
TOKEN_COUNTS = range(1, 17)
CLIENTS = 4
MAX_GROWTH_BYTES = 2_000_000  # A thread that gets a new heap from glibc moves the memory by this much.


class Usage(NamedTuple):
    memory_bytes: int
    descriptors: int
    folder_bytes: int


@contextlib.contextmanager
def server(launcher: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yields the id of the first process, and the port."""
    command = [*launcher, sys.executable, str(HERE / "soak_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.pid, int(process.stdout.readline())
    if process.returncode != 0:
        sys.exit(f"The server ended with status {process.returncode}")


def ask(port: int, tokens: int) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", f"/{tokens}")
        return connection.getresponse().read()


def usage_of(launcher: int, folder: Path) -> Usage:
    """Sums the launcher and its children. Descriptors are the least of some readings, since requests hold some."""
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    processes = [Path("/proc", str(pid)) for pid in (launcher, *children)]
    status = "".join((process / "status").read_text() for process in processes)
    memory_kb = sum(map(int, re.findall(r"^Rss(?:Anon|Shmem):\s+(\d+)", status, re.MULTILINE)))
    readings = []
    for _ in range(20):
        readings.append(sum(len(list((process / "fd").iterdir())) for process in processes))
        time.sleep(0.003)
    return Usage(1024 * memory_kb, min(readings), sum(path.stat().st_size for path in folder.glob("recording/*")))


def capture(job: Path, output: Path, seconds: float, kill_after_s: float | None) -> bool:
    """Returns whether the capture wrote a report in which the model has flops."""
    command = [LAYERPROF, "capture", str(job), "--duration", f"{seconds:.3f}", "-o", str(output)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        if kill_after_s is not None:
            time.sleep(kill_after_s)
            process.kill()
    if process.returncode != 0:
        return False
    return bool(json.loads((output / "report.json").read_text())["models"][0]["matmul_flops"])


def soak(_rounds: int) -> None:
    interval_s = 60 * float(os.environ.get("SOAK_MINUTES", "30")) / CAPTURES
    window_s = interval_s / 4
    done = threading.Event()
    dice = random.Random(0)

    def client(port: int, plain_port: int, seed: int) -> list[bool]:
        own_dice, matches = random.Random(seed), []
        while not done.wait(0.05):
            tokens = own_dice.choice(TOKEN_COUNTS)
            matches.append(ask(port, tokens) == ask(plain_port, tokens))
        return matches

    usages, plain_bytes, reports = [], [], 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        job = Path(folder, "job")
        paused = [LAYERPROF, "run", "--paused", "-o", str(job), "--"]
        with server([]) as (plain, plain_port), server(paused) as (launcher, port):
            clients = [pool.submit(client, port, plain_port, seed) for seed in range(CLIENTS)]
            try:
                for number in range(CAPTURES):
                    next_s = time.monotonic() + interval_s
                    kill_after_s = dice.uniform(0, window_s) if number % 5 == 2 else None
                    reports += capture(job, Path(folder, "window"), window_s, kill_after_s)
                    time.sleep(max(next_s - time.monotonic(), 1))
                    usages.append(usage_of(launcher, job))
                    plain_bytes.append(usage_of(plain, job).memory_bytes)
            finally:
                done.set()
            matches = [match for each in clients for match in each.result()]

    rows = [
        [
            f"{number}",
            f"{plain_bytes[number - 1] / 1e6:.1f} MB",
            f"{usage.memory_bytes / 1e6:.1f} MB",
            f"{usage.descriptors}",
            f"{usage.folder_bytes / 1e3:.1f} kB",
        ]
        for number, usage in enumerate(usages, 1)
        if number == 1 or number % SETTLING_CAPTURES == 0
    ]
    print_table(
        ["After capture", "Memory without layerprof", "Memory of the job", "Descriptors", "The job's recording"], rows
    )
    print(
        f"{sum(matches):,} of {len(matches):,} answers were identical. {reports} of {CAPTURES} captures wrote a report."
    )
    first, last = usages[SETTLING_CAPTURES - 1], usages[-1]
    allowed_bytes = plain_bytes[-1] - plain_bytes[SETTLING_CAPTURES - 1] + MAX_GROWTH_BYTES
    has_grown = last.descriptors > first.descriptors or last.memory_bytes > first.memory_bytes + allowed_bytes
    if has_grown or not all(matches) or reports != CAPTURES - CAPTURES // 5:
        sys.exit("The soak test failed")
