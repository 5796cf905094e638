"""Counts the instructions that layerprof adds to a step, with Valgrind's callgrind. The machine's noise cannot move it.

Under Valgrind a step is some fifty times slower, so the overhead budget chooses other levels of detail. Each level is
therefore counted separately, and the levels are weighted by their shares of a run without Valgrind.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from harness import HERE, LAYERPROF, print_table

# Each case has a title, a worker with its arguments, and the number of steps in the run without Valgrind.
CASES = [
    ("tiny-bert", ["worker.py", "tiny-bert"], 10_000),
    ("Five small layers", ["small_worker.py"], 50_000),
    ("The same, with a new thread for each step", ["small_worker.py", "--thread-per-step"], 50_000),
]
WARM_UP_STEPS = 200
COUNTED_STEPS = 400
LEVELS = {"bare": "Timing-only", "layers": "Layers-only", "full": "Full"}

CLIENT_REQUESTS = """
#include <valgrind/callgrind.h>
void start(void) { CALLGRIND_START_INSTRUMENTATION; }
void zero(void) { CALLGRIND_ZERO_STATS; }
void dump(void) { CALLGRIND_DUMP_STATS; }
"""

# The workers read time.perf_counter() just before and just after each step, and at no other time.
COUNTING_WORKER = """
import ctypes, itertools, runpy, sys, types
callgrind, script = ctypes.PyDLL(sys.argv[1]), sys.argv[2]
sys.argv = sys.argv[2:]
sys.path.insert(0, script.rpartition("/")[0])
main = runpy.run_path(script)["main"]
readings = itertools.count(-2 * {warm_up})
def perf_counter():
    reading = next(readings)
    if reading == -20: callgrind.start()
    if reading >= 0: callgrind.dump() if reading % 2 else callgrind.zero()
    return 0.0
main.__globals__["time"] = types.SimpleNamespace(perf_counter=perf_counter)
main()
"""


def run_steps(command: Sequence[str], steps: int) -> None:
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    subprocess.run(command, input=f"{steps}\n", text=True, check=True, capture_output=True, env=environment)


def levels_in(folder: Path) -> list[str]:
    """Returns the level of each recorded step, in the order of the steps."""
    dump = subprocess.run([LAYERPROF, "dump", folder], check=True, capture_output=True, text=True).stdout
    steps, begin_ns = [], 0
    for event in map(json.loads, dump.splitlines()):
        if event["event"] == "begin":
            begin_ns = event["time_ns"]
        elif event["event"] == "detail":
            steps.append((begin_ns, event["level"]))
    return [level for _, level in sorted(steps)]


def count_steps(folder: Path, launcher: Sequence[str], worker: Sequence[str]) -> list[int]:
    """Returns the instructions of each counted step, as the worker's timer brackets it."""
    library, counts = folder / "requests.so", folder / "counts"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=CLIENT_REQUESTS, text=True, check=True)
    valgrind = [
        "valgrind",
        "--tool=callgrind",
        "--instr-atstart=no",
        "--dump-line=no",
        f"--callgrind-out-file={counts}",
    ]
    # The reference workload runs every 10 ms, which is far more often per step under Valgrind. It takes 0.2% of a run.
    valgrind += ["--toggle-collect=*time_reference_workload*", "--collect-atstart=yes"]
    program = [sys.executable, "-c", COUNTING_WORKER.format(warm_up=WARM_UP_STEPS), str(library), *worker]
    run_steps([*launcher, *valgrind, *program], WARM_UP_STEPS + COUNTED_STEPS)
    dumps = (Path(f"{counts}.{step + 1}").read_text() for step in range(COUNTED_STEPS))
    return [int(re.findall(r"^totals: (\d+)", dump, re.MULTILINE)[0]) for dump in dumps]


def instructions(_rounds: int) -> None:
    rows = []
    for title, (script, *arguments), native_steps in CASES:
        worker = [str(HERE / script), *arguments]
        with tempfile.TemporaryDirectory() as name:
            folder, out = Path(name), Path(name, "out")
            run = [LAYERPROF, "run", "-o", str(out)]
            plain = statistics.median(count_steps(folder, [], worker))
            paused = statistics.median(count_steps(folder, [*run, "--paused", "--"], worker))
            counted = count_steps(folder, [*run, "--max-size", "0", "--"], worker)
            by_level = defaultdict(list)
            for level, count in zip(levels_in(out)[WARM_UP_STEPS:], counted, strict=True):
                by_level[level].append(count / plain)
            run_steps([*run, "--max-size", "0", "--", sys.executable, *worker], native_steps)
            shares = Counter(levels_in(out))
        ratios = {level: statistics.median(by_level[level]) for level in LEVELS}
        cells = [f"{ratios[level]:.3f}× in {100 * shares[level] / native_steps:.3g}% of steps" for level in LEVELS]
        whole = sum(ratios[level] * shares[level] for level in LEVELS) / native_steps
        rows.append([title, f"{plain:,.0f}", *cells, f"{whole:.3f}×", f"{paused / plain:.4f}×"])
    print_table(["Model", "Instructions in a step", *LEVELS.values(), "Whole run", "Paused"], rows)
