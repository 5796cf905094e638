"""How fast `report` reads a large Kineto trace, against merely parsing it and against HolisticTraceAnalysis."""

import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.profiler import profile

import architectures
from harness import LAYERPROF, peak_bytes, print_table

GIGABYTE = 10**9
PARSE = "import json, sys; json.load(open(sys.argv[1]))"
HTA = (
    "import sys; from hta.trace_analysis import TraceAnalysis as T; "
    "T(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"
)


def record_step(path: Path, with_stack: bool, is_marked: bool) -> None:
    """One step of tiny-bert, with a made-up launch and kernel in each operator that would have one on a GPU."""
    model, inputs = architectures.load("tiny-bert")
    tracer = profile(record_shapes=True, with_stack=with_stack)
    with torch.no_grad(), tracer as trace, torch.profiler.record_function("ProfilerStep#0"):
        model(**inputs)
    trace.export_chrome_trace(str(path))
    left_out = (None, "Trace") if is_marked else (None, "Trace", "user_annotation")
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event.get("cat") not in left_out]
    launching = [each for each in events if each["name"] in ("aten::addmm", "aten::add", "aten::native_layer_norm")]
    for number, op in enumerate(launching):
        launch = op | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": op["ts"] + 0.1, "dur": 0.1}
        kernel = launch | {"cat": "kernel", "name": f"void {op['name']}_kernel<float>(float*)", "pid": 0, "dur": 2}
        facts = {"correlation": number + 1, "device": 0, "stream": 7, "grid": [8, 1, 1], "block": [128, 1, 1]}
        events += [launch | {"args": {"correlation": number + 1}}, kernel | {"args": facts}]
    path.write_text("".join(json.dumps(event) + ",\n" for event in events))


def repeat_step(step: str, path: Path, size: int) -> None:
    pieces = re.split(r'(?<="ts": )(\d+)|(?<="correlation": )(\d+)', step)
    with path.open("w") as file:
        file.write('{"distributedInfo": {"rank": 0}, "traceEvents": [\n')
        for turn in range(size // len(step)):
            shift = 10_000_000 * turn
            file.write(
                "".join(each if at % 3 == 0 else str(int(each) + shift) for at, each in enumerate(pieces) if each)
            )
        file.write('{"ph": "M", "name": "process_name", "pid": 0, "tid": 0, "ts": 0, "args": {"name": "gpu"}}]}\n')


def measure(*command: str | Path) -> tuple[float, float]:
    """Seconds, and the most memory in bytes."""
    start = time.perf_counter()
    memory = peak_bytes([*map(str, command)])
    return time.perf_counter() - start, memory


def traces(rounds: int) -> None:
    """LAYERPROF_HTA_PYTHON names a Python that has HolisticTraceAnalysis, which gets the small trace."""
    rows = []
    for label, with_stack, is_marked, size in (
        ("1 GB, with Python's calls", True, True, GIGABYTE),
        ("1 GB of operators in steps", False, True, GIGABYTE),
        ("1 GB of operators and no steps", False, False, GIGABYTE),
        ("0.1 GB of operators in steps", False, True, GIGABYTE // 10),
    ):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            record_step(path, with_stack, is_marked)
            repeat_step(path.read_text(), path, size)
            pairs = [
                (measure(LAYERPROF, "report", path), measure(sys.executable, "-c", PARSE, path))
                for _ in range(min(rounds, 3))
            ]
            seconds = statistics.median(ours[0] for ours, _ in pairs)
            ratio = statistics.median(parse[0] / ours[0] for ours, parse in pairs)
            peer = os.environ.get("LAYERPROF_HTA_PYTHON")
            theirs = measure(peer, "-c", HTA, folder) if peer and size < GIGABYTE else None
        rows.append(
            [
                label,
                f"{seconds:.1f} s, {pairs[0][0][1] / 1e6:.0f} MB",
                f"{ratio:.1f}×, {pairs[0][1][1] / 1e6:,.0f} MB",
                f"{theirs[0] / seconds:.0f}×, {theirs[1] / 1e6:,.0f} MB" if theirs else "not run",
            ]
        )
    print_table(["Trace", "`layerprof report`", "`json.load`", "HolisticTraceAnalysis"], rows)
