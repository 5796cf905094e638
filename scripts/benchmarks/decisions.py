"""Whether the findings' advice helps, and how often `layerprof diff` is right."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from faults import FAULTS
from harness import HERE, LAYERPROF, STEADY_HEAP, Worker, alternate, print_table, ratio_text

PAIRS = 40
CHANNELS_LAST = "model = model.to(memory_format=torch.channels_last); x = x.to(memory_format=torch.channels_last)"
FOLD = "from torch.fx.experimental.optimization import fuse; model = fuse(model)"


def faults(rounds: int) -> None:
    rows = []
    for code in FAULTS:
        profiled = Worker([code], profiled=True, shell_prefix=STEADY_HEAP)
        profiled.step(20)
        model = profiled.finish()
        savings = [finding["estimated_saving_us"] for finding in model["findings"] if finding["code"] == code]
        estimate = f"{1 - savings[0] / model['duration_us']:.2f}×" if savings else "not raised here"
        cures = {code: [f"{code}:mended"]}
        if code == "fusion":
            cures["fusion, by torch.compile"] = [code, "--change=model = torch.compile(model)"]
        workers = [Worker(arguments, shell_prefix=STEADY_HEAP) for arguments in ([code], *cures.values())]
        faulty, *mended = alternate(workers, rounds, 5)
        rows += [[name, estimate, ratio_text(times, faulty)] for name, times in zip(cures, mended, strict=True)]
    print_table(["Finding", "Estimated step", "Measured step"], rows)


def diff(*arguments: str | Path) -> Any:
    command = [LAYERPROF, "diff", "--format", "json", *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def profile_slowed(folder: Path, body: str, rows: int, slowdown: float, threads: int) -> Path:
    command = [LAYERPROF, "run", "-o", str(folder), "--", sys.executable, str(HERE / "slowed.py")]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    subprocess.run([*command, body, str(rows), str(slowdown)], env=environment, check=True, capture_output=True)
    return folder / "report.json"


def heavy_share(report: Path) -> float:
    model = json.loads(report.read_text())["models"][0]
    (heavy,) = [layer for layer in model["layers"] if layer["name"] == "heavy"]
    return float(heavy["duration_us"] / model["duration_us"])


def rows_for_a_third(folder: Path, body: str, threads: int) -> int:
    rows = 2000
    for _ in range(3):
        share = statistics.median(heavy_share(profile_slowed(folder, body, rows, 0, threads)) for _ in range(3))
        rows = round(rows * (1 - share) / share / 2)
    return rows


def gate(_rounds: int) -> None:
    """Each unchanged run is compared with the one before it, and with a slowed one that follows it."""
    table = []
    for body, threads in (("resnet18", 1), ("resnet18", 2), ("transformer", 1), ("mlp", 1)):
        with tempfile.TemporaryDirectory() as scratch:
            rows = rows_for_a_third(Path(scratch, "trial"), body, threads)
            runs = [
                profile_slowed(Path(scratch, str(at)), body, rows, 0.3 * (at % 2), threads)
                for at in range(2 * PAIRS + 1)
            ]
            plain, slowed = runs[::2], runs[1::2]
            same = [diff(plain[at], plain[at + 1], "--fail-above", "5%") for at in range(PAIRS)]
            changed = [diff(plain[at], slowed[at], "--fail-above", "5%") for at in range(PAIRS)]
            share = statistics.median(map(heavy_share, plain))
        naive = sum(model["after_us"] > 1.05 * model["before_us"] for each in same for model in each["models"])
        caught = sum(each["regression"] and each["models"][0]["layers"][0]["name"] == "heavy" for each in changed)
        alarms = sum(each["regression"] for each in same)
        table.append([body, str(threads), f"{share:.0%}", str(naive), str(alarms), str(caught)])
    print_table(["Model", "Threads", "The layer's share", "Unchanged, yet 5% slower", "False alarms", "Caught"], table)


def turns(_rounds: int) -> None:
    """Each change to MobileNetV2 against the ones before it."""

    def command(*changes: str, heap: bool = True) -> str:
        worker = [sys.executable, str(HERE / "worker.py"), "mobilenet_v2", *(f"--change={each}" for each in changes)]
        return f"{STEADY_HEAP if heap else ':'}; echo 40 | {shlex.join(worker)}"

    rows = []
    for label, before, after in (
        ("None", command(heap=False), command(heap=False)),
        ("Keep freed memory", command(heap=False), command()),
        ("Then channels_last", command(), command(CHANNELS_LAST)),
        ("Then fold BatchNorm", command(CHANNELS_LAST), command(FOLD, CHANNELS_LAST)),
    ):
        result = diff("--run", before, "--run", after)
        model = result["models"][0]
        low, high = (100 * end / model["before_us"] for end in model["interval_us"])
        change = f"{model['change_percent']:+.0f}% ({low:+.0f} to {high:+.0f})"
        rows.append([label, str(result["rounds"]), change, model["verdict"]])
    print_table(["Change", "Rounds", "Step, with its 95% interval", "Verdict"], rows)


def page(rounds: int) -> None:
    from playwright.sync_api import sync_playwright

    source = os.environ.get("LAYERPROF_PAGE_INPUT", HERE.parents[2] / "shared" / "profiles" / "xsp")
    if not os.path.exists(source):
        print("The page is not timed: set LAYERPROF_PAGE_INPUT to a large profile.\n")
        return
    until_drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        file = Path(scratch, "report.html")
        subprocess.run([LAYERPROF, "report", source, "--format", "html", "-o", file], check=True)
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        loads, searches = [], []
        for _ in range(rounds):
            tab = browser.new_page()
            tab.goto(file.as_uri())
            loads.append(tab.evaluate(until_drawn))
            typing = "byId('search').value = 'conv'; const start = performance.now(); search();"
            searches.append(tab.evaluate(f"async () => {{ {typing} return await {until_drawn} - start; }}"))
            tab.close()
        row = [f"{file.stat().st_size / 1e6:.1f} MB", *(f"{statistics.median(ms):.0f} ms" for ms in (loads, searches))]
    print_table(["Page", "Drawn after", "A search takes"], [row])
