"""Runs the checks of scripts/gpu_check, and prints a table. The exit status is 1 unless all of them passed."""

import argparse
import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import traceback
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import compare
from compare import Json, Row

HERE = Path(__file__).resolve().parent
MODELS = ("bert", "resnet50", "bert-b1", "llama-token")
BUDGET_S = 570
STEPS = 20
ROUNDS = 15
NCU_OPTIONS = """--cache-control none --clock-control none --profile-from-start off
    --csv --page raw --print-units base --print-kernel-base mangled"""


class Program:
    """program.py under a tool. It is killed at its time limit, and what it said on stderr stays in the log."""

    def __init__(self, tool: Sequence[str | Path], model: str, log: Path, seconds: float) -> None:
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [*tool, sys.executable, HERE / "program.py", model],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        self.timer = threading.Timer(seconds, self.kill)
        self.timer.start()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def ask(self, line: str) -> Any:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        for answer in self.process.stdout:
            if answer.startswith("answer "):
                return json.loads(answer.removeprefix("answer "))
        raise RuntimeError(f"no answer to `{line}`; see {self.log.name}")

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_error: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            self.process.communicate()
        self.timer.cancel()


class Checks:
    def __init__(self, layerprof: Path, work: Path) -> None:
        self.layerprof = layerprof
        self.work = work
        self.deadline = time.monotonic() + BUDGET_S
        self.scope = "none"  # the most flops that exact counters are known to get through

    def start(self, name: str, model: str, tool: Sequence[str | Path] = (), seconds: float = 90) -> Program:
        left = self.deadline - time.monotonic()
        if left < 10:
            raise TimeoutError("there was no time left")
        return Program(tool, model, self.work / f"{model}-{name}.log", min(seconds, left))

    def profile(self, name: str, model: str, counters: str = "none", scope: str = "", seconds: float = 90) -> Program:
        tool = ["env", f"LAYERPROF_EXACT_FLOPS={scope}", str(self.layerprof), "run", "--gpu-counters", counters]
        return self.start(name, model, [*tool, "-o", self.work / f"{model}-{name}", "--"], seconds)

    def report(self, name: str, model: str, replayed: bool = False) -> Json:
        report = json.loads((self.work / f"{model}-{name}" / "report.json").read_text())
        found = [each for each in report["models"] if each["gpu"] and each["cuda_graph"] == replayed]
        if not found or (name not in ("traced", "replayed") and not found[0]["gpu"]["counters"]):
            raise RuntimeError(" ".join(note["message"] for note in report["notes"]))
        return dict(found[0])

    def tracing(self, model: str) -> Iterator[Row]:
        # Both load at once, and then take turns on the GPU.
        with self.start("torch", model) as theirs, self.profile("traced", model) as ours:
            for program in (ours, theirs):
                program.ask("steps 1")
            kernels = []
            for line in ("steps 3", "graph"):
                for program in (ours, theirs):
                    program.ask(line)
                ours.ask(f"steps {STEPS}")
                kernels.append(theirs.ask(f"kernels {STEPS}"))
        yield from compare.tracing("eager", self.report("traced", model), kernels[0], STEPS)
        yield from compare.tracing("graph", self.report("traced", model, replayed=True), kernels[1], STEPS)
        yield compare.roofs("modelled", self.report("traced", model))

    def events(self, name: str, model: str) -> list[Json]:
        dump = subprocess.check_output([self.layerprof, "dump", self.work / f"{model}-{name}"], text=True)
        return [json.loads(line) for line in dump.splitlines()]

    def reference(self, name: str, model: str) -> compare.Reference:
        """For the run of that name. Nsight Compute is tried once for each model."""
        table = self.work / f"{model}-ncu.csv"
        if not (self.work / f"{model}-ncu.log").exists():
            metrics = ",".join((*compare.NCU_METRICS, compare.NCU_MAX_WARPS))
            tool = ["ncu", *NCU_OPTIONS.split(), "--metrics", metrics, "--log-file", str(table)]
            with self.start("ncu", model, tool) as program:
                program.ask("steps 3")
                program.ask("marked")
        placed = compare.layers_of_last_step(self.events(name, model))
        return compare.Reference(compare.read_ncu(table.read_text().splitlines()), placed)

    def sampled(self, model: str) -> Iterator[Row]:
        with self.profile("sampled", model, "sampled") as program:
            program.ask("steps 6")
        yield compare.roofs("sampled", self.report("sampled", model))
        reference = self.reference("sampled", model)
        yield reference.agreement
        yield from compare.sampled(self.report("sampled", model), reference)

    def exact_scopes(self, model: str) -> Iterator[Row]:
        """Tells apart what could hang: more passes, patched kernels, a second session. Later runs use what worked."""
        for scope in ("none", "tensor", "all"):
            name = f"exact-{scope}"
            with self.profile(name, model, "exact", scope, seconds=35) as program:
                seconds = max(program.ask("steps 4")[1:])
                self.scope = scope
                yield Row(f"exact, flops {scope}: a step ends", f"in {seconds:.1f} s", "", True)
                for line in ("halve", "steps 4", "graph", "steps 4") if scope == "none" else ():
                    program.ask(line)
            if scope == "none":
                models = json.loads((self.work / f"{model}-{name}" / "report.json").read_text())["models"]
                found = sorted((each["cuda_graph"], bool(each["measured"]), each["steps"]) for each in models)
                expected = [(False, True, 2), (False, True, 2), (True, False, 3)]
                yield Row("exact: a second model, then a graph", str(found), str(expected), found == expected)

    def exact(self, model: str) -> Iterator[Row]:
        with self.profile("exact", model, "exact", self.scope) as program:
            program.ask("steps 6")
        report = self.report("exact", model)
        left_out = report["left_out_steps"]
        yield Row(f"exact, flops {self.scope}: steps left out", str(left_out), "1: tracing resumes", left_out == 1)
        yield from compare.exact(report, self.reference("exact", model))

    def overhead(self, model: str, sides: dict[str, Callable[[], Program]]) -> dict[str, tuple[float, str]]:
        """Each side has a process of its own, and they take turns."""
        with contextlib.ExitStack() as stack:
            programs = {"bare": stack.enter_context(self.start("bare", model))}
            programs |= {name: stack.enter_context(start()) for name, start in sides.items()}
            times: dict[str, list[float]] = {name: [] for name in programs}
            for program in programs.values():
                program.ask("steps 2")
            for turn in range(ROUNDS):
                for name in list(programs)[:: 1 if turn % 2 else -1]:
                    times[name].append(statistics.median(programs[name].ask(f"steps 3 {name}")))
        return {name: compare.slowdown(times[name], times["bare"]) for name in sides}

    def busy_overhead(self, model: str) -> Iterator[Row]:
        sides = {mode: partial(self.profile, mode, model, mode) for mode in ("none", "sampled")}
        ratios = self.overhead(model, {**sides})
        for mode, limit in (("none", 1.02), ("sampled", 1.05)):
            yield Row(f"slowdown, counters {mode}", ratios[mode][1], f"at most {limit}×", ratios[mode][0] <= limit)
        yield compare.cost_of_sampling(self.events("sampled", model))

    def idle_overhead(self, model: str) -> Iterator[Row]:
        peers = {tool: partial(self.start, f"{tool}-timed", model) for tool in ("torch", "proton")}
        ratios = self.overhead(model, {"layerprof": partial(self.profile, "timed", model), **peers})
        ours, text = ratios["layerprof"]
        yield Row("slowdown", text, "at most 1.1×", ours <= 1.1)
        for tool in peers:
            yield Row("slowdown", text, f"under {tool}'s {ratios[tool][1]}", ours < ratios[tool][0])

    def replay_overhead(self, model: str) -> Iterator[Row]:
        """Tracing rests only while replays go on, so each side runs for several rounds of that at a time."""
        replays = 6000
        with self.start("bare", model) as bare, self.profile("replayed", model) as ours:
            for program in (bare, ours):
                program.ask("steps 3")
                program.ask("graph")
            means = [[statistics.mean(side.ask(f"steps {replays}")) for side in (bare, ours)] for _ in range(2)]
        ratio = statistics.mean(profiled / plain for plain, profiled in means)
        yield Row("slowdown of a graph", f"{ratio:.3f}×", "at most 1.05×", ratio <= 1.05)
        report = self.report("replayed", model, replayed=True)
        counted = report["steps"] + report["warmup_steps"] + report["left_out_steps"]
        yield Row("replays counted", str(counted), str(2 * replays), abs(counted - 2 * replays) <= replays / 100)

    def compiled(self, model: str) -> Iterator[Row]:
        with self.profile("compiled", model) as program:
            for line in ("steps 3", "compile", f"steps {STEPS}"):
                program.ask(line)
        models = json.loads((self.work / f"{model}-compiled" / "report.json").read_text())["models"]
        eager, compiled = (next(each for each in models if each["compiled"] == wanted) for wanted in (False, True))
        named = 1 - compiled["layers"][0]["gpu_duration_us"] / compiled["gpu_duration_us"]
        yield Row("compiled: GPU time on named modules", f"{named:.1%}", "at least 95%", named >= 0.95)
        ours, wanted = compiled["matmul_flops"], eager["matmul_flops"]
        yield Row("compiled: matmul_flops", str(ours), str(wanted), ours == wanted)


def unpack(wheel: Path, folder: Path) -> Path:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    (program,) = folder.glob("*.data/data/bin/layerprof")
    program.chmod(0o755)
    return program


def archive(work: Path, target: Path) -> None:
    """After each check, so that a run that is cut off leaves its evidence."""
    # The recordings of the timed runs are large, and their figures are in the table.
    for folder in (*work.glob("*-timed/recording"), *work.glob("bert-b128-*/recording")):
        shutil.rmtree(folder)
    with tarfile.open(target, "w:gz", compresslevel=1) as packed:
        packed.add(work, "runs")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check"), help="gets results.md and runs.tar.gz")
    parser.add_argument("--wheel", type=Path, default=max(HERE.parents[1].glob("dist/layerprof-*.whl"), default=None))
    parser.add_argument("--only", default="", help="the checks whose name holds this, such as `bert sampled`")
    args = parser.parse_args()
    if not args.wheel:
        parser.error("dist/ has no wheel; make one with `pip wheel . -w dist`, or give --wheel")
    args.output.mkdir(parents=True, exist_ok=True)
    lines: list[str] = []

    def say(*cells: str) -> None:
        lines.append("| " + " | ".join(cells) + " |\n")
        print(lines[-1], end="")
        (args.output / "results.md").write_text("".join(lines))

    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch, "runs")
        work.mkdir()
        os.environ["LAYERPROF_CACHE"] = f"{scratch}/cache"
        checks = Checks(unpack(args.wheel, Path(scratch, "wheel")), work)
        subprocess.run(["timeout", "--kill-after=5", "90", checks.layerprof, "doctor", "--python", sys.executable])
        if not shutil.which("ncu"):
            print("ncu is not on the PATH, so counters have nothing to be checked against.")
        say("Model", "Check", "Result", "Target", "")
        say(*["---"] * 5)
        # What is likeliest to be slow comes last, so that it cannot take the time of the rest.
        plan = [(model, check) for check in (checks.tracing, checks.sampled) for model in MODELS]
        plan += [("bert-b128", checks.busy_overhead), ("bert-b1", checks.idle_overhead)]
        plan += [("llama-token", checks.replay_overhead), ("bert-b1", checks.compiled)]
        plan += [("bert-b1", checks.exact_scopes), *((model, checks.exact) for model in MODELS)]
        for model, check in plan:
            if args.only not in f"{model} {check.__name__}":
                continue
            try:
                for row in check(model):
                    failed |= row.passed is False
                    say(model, row.check, row.result, row.target, {True: "ok", False: "FAILED", None: ""}[row.passed])
            except Exception as error:
                failed = True
                (work / f"{model}-{check.__name__}.traceback").write_text(traceback.format_exc())
                say(model, check.__name__, f"{type(error).__name__}: {error}"[:600], "", "FAILED")
            archive(work, args.output / "runs.tar.gz")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
