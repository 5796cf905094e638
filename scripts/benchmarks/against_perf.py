"""The cost of CPU counters and stacks, and how they compare with Linux perf's."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import HERE, LAYERPROF, STEADY_HEAP, Worker, alternate, print_table, ratio_text

RATE = ["--event", "cpu-clock", "--freq", "997"]
Symbol = tuple[str, str]  # with its library first


def counters(rounds: int) -> None:
    rows = []
    for model, steps in (("resnet50", 3), ("tiny-bert", 15)):
        choices: tuple[list[str], ...] = (["--events", "none"], [], ["--stacks"])
        off, default, stacks = alternate(
            [Worker([model], profiled=True, flags=flags, shell_prefix=STEADY_HEAP) for flags in choices], rounds, steps
        )
        rows.append([model, ratio_text(default, off, digits=3), ratio_text(stacks, off, digits=3)])
    print_table(["Model", "Default counters", "`--stacks`"], rows)


def run_model(folder: Path, model: str, *tools: str) -> None:
    command = [*tools, sys.executable, str(HERE / "worker.py"), model]
    subprocess.run(command, input="100\n", cwd=folder, text=True, check=True, capture_output=True)


def lines_of(folder: Path, *command: str) -> list[str]:
    return subprocess.run(command, cwd=folder, text=True, check=True, capture_output=True).stdout.splitlines()


def folded_stacks(folder: Path) -> list[tuple[list[str], int]]:
    lines = (folder / "layerprof-out" / "cpu.folded").read_text().splitlines()
    return [(stack.split(";"), int(weight)) for stack, weight in (line.rsplit(" ", 1) for line in lines)]


def our_symbols(folder: Path) -> Counter[Symbol]:
    frames: dict[int, Symbol] = {}
    weights: Counter[Symbol] = Counter()
    for event in map(json.loads, lines_of(folder, LAYERPROF, "dump", "layerprof-out")):
        if event["event"] == "cpu_frame":
            frames[event["id"]] = (event.get("library", ""), event.get("function", ""))
        elif event["event"] == "cpu_sample":
            weights[frames[event["frame"]]] += event["period_ns"]
    return weights


def perf_symbols(folder: Path) -> Counter[Symbol]:
    command = ["perf", "report", "--input", "perf.data", "--stdio", "--quiet", "--no-demangle"]
    weights: Counter[Symbol] = Counter()
    for line in filter(None, lines_of(folder, *command, "--fields", "period,dso,sym", "--field-separator", "\t")):
        period, library, symbol = (field.strip() for field in line.split("\t"))
        library = "[jit]" if library.startswith("[JIT]") else library.replace(".kallsyms", "")
        weights[library, "" if symbol[4:].startswith("0x") else symbol[4:]] += int(period)
    return weights


def compare_functions(folder: Path, model: str) -> str:
    """What perf cannot name, in generated code or from compressed symbols, is compared by its library."""
    run_model(
        folder,
        model,
        LAYERPROF,
        "run",
        "--stacks",
        "--detail=full",
        "--",
        "perf",
        "record",
        "--output",
        "perf.data",
        *RATE,
    )
    theirs = perf_symbols(folder)
    ours: Counter[Symbol] = Counter()
    for (library, symbol), weight in our_symbols(folder).items():
        is_unnamed_there = (library, symbol) not in theirs and (library, "") in theirs
        ours[library, "" if is_unnamed_there else symbol] += weight
    gaps = [abs(ours[name] / ours.total() - weight / theirs.total()) for name, weight in theirs.most_common(10)]
    shared = {name for name, _ in ours.most_common(10)} & {name for name, _ in theirs.most_common(10)}
    return f"{len(shared)} of 10, within {100 * max(gaps):.1f} points"


def compare_totals(folder: Path, model: str) -> list[str]:
    events = "task-clock,page-faults,context-switches"
    run_model(folder, model, LAYERPROF, "run", "--", "perf", "stat", "-x,", "--output", "stat", "--event", events)
    ours = json.loads((folder / "layerprof-out" / "report.json").read_text())["totals"]["counters"]
    rows = [line.split(",") for line in (folder / "stat").read_text().splitlines() if "," in line]
    return [f"{ours[name] / float(total) / (1e6 if unit == 'msec' else 1) - 1:+.2%}" for total, unit, name, *_ in rows]


def compare_sizes(folder: Path, model: str) -> list[str]:
    run_model(folder, model, "perf", "record", "--output", "perf.data", *RATE, "--call-graph", "dwarf")
    run_model(folder, model, LAYERPROF, "run", "--stacks", "--detail=full", "--")
    ours = sum(file.stat().st_size for file in (folder / "layerprof-out" / "recording").iterdir())
    stacks = folded_stacks(folder)
    unknown = sum(weight for frames, weight in stacks if "[unknown]" in frames) / sum(weight for _, weight in stacks)
    return [f"{ours / 1e6:.1f} MB, {(folder / 'perf.data').stat().st_size / ours:.0f}× smaller", f"{unknown:.2%}"]


def perf(_rounds: int) -> None:
    rows = []
    for model in ("resnet50", "bert"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            rows.append(
                [model, *compare_totals(folder, model), compare_functions(folder, model), *compare_sizes(folder, model)]
            )
    print_table(["Model", "CPU time", "Faults", "Switches", "Hottest functions", "Recording", "`[unknown]`"], rows)
