"""The window, the size budget, and reports of a program that still runs."""

import subprocess
import sys

import pytest

from support import LAYERPROF, ROOT, calls

SCOPES = {"PYTHONPATH": str(ROOT / "collectors" / "python" / "package")}


def recorded_bytes(runner):
    return sum(file.stat().st_size for file in (runner.out / "recording").iterdir())


def scopes(runner, source, *flags):
    """With no torch to import, so that the program starts at once."""
    (runner.folder / "scopes.py").write_text("import layerprof, time\n" + source)
    return runner.profile(runner.folder / "scopes.py", flags=flags, env=SCOPES)


def test_the_budget_thins_steps_and_counts_all(runner):
    source = """
        model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(30)])
        inputs = [torch.ones(rows, 8) for rows in (1, 2)]
        end, steps = time.monotonic() + 5, 0
        while time.monotonic() < end:
            for x in inputs: model(x)
            steps += 1
        late = nn.Linear(8, 8)
        for _ in range(3): late(inputs[0])
        print(steps, time.monotonic_ns())
    """
    report = runner.profile(source, flags=["--max-size", "2M", "--events", "none"])
    steps, end_ns = map(int, runner.result.stdout.split())
    assert recorded_bytes(runner) < 2e6
    counts = {model["label"]: (calls(model), model["matmul_flops"]) for model in report["models"]}
    assert counts == {"Sequential (1×8)": (steps, 30 * 128), "Sequential (2×8)": (steps, 60 * 128), "Linear": (3, 128)}
    assert report["models"][0]["sampling"]["skipped_steps"] > steps / 4
    assert "--max-size" in report.note("steps_thinned")
    assert not report.note("recording_stopped")


def test_scopes_are_thinned_whole_and_counted_however_the_program_ends(runner):
    source = """
for _ in range(200_000):
    with layerprof.layer("step"):
        with layerprof.layer("inner", flops=6): pass
__import__("os")._exit(0)
"""
    report = scopes(runner, source, "--max-size", "4M")
    assert recorded_bytes(runner) < 4e6
    assert (calls(report.model()), report.model()["flops"], report.layers()["inner"]["calls"]) == (200_000, 6, 1)
    assert report.model()["sampling"]["skipped_steps"] > 100_000


def test_one_endless_step_stops_at_the_budget(runner):
    source = """
with layerprof.layer("all"):
    for _ in range(300_000):
        with layerprof.layer("inner"): pass
"""
    report = scopes(runner, source, "--max-size", "1M")
    assert recorded_bytes(runner) < 1.1e6
    assert "--max-size" in report.note("recording_stopped")


def test_only_steps_that_begin_in_the_window_count(runner):
    source = """
def step(name, pause):
    with layerprof.layer(name): time.sleep(pause)
step("before", 3), step("inside", 0), step("inside", 3), step("after", 0)
"""
    report = scopes(runner, source, "--delay", "2500ms", "--duration", "3")
    assert {model["name"]: calls(model) for model in report["models"]} == {"inside": 2}
    assert "before" not in runner("dump", runner.out).stdout
    assert "--delay" in scopes(runner, 'with layerprof.layer("early"): pass', "--delay", "1h").note("no_model")


def test_a_report_while_the_program_runs(runner):
    program = runner.script("""
        model = nn.Linear(8, 8)
        for _ in range(30): model(torch.ones(1, 8))
        print(flush=True), input()
        model(torch.ones(1, 8))
    """)
    command = [LAYERPROF, "run", "--", sys.executable, program]
    with subprocess.Popen(command, cwd=runner.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        live = runner.read(runner.out)
        run.communicate(b"\n")
    assert (calls(live.model()), live.model()["matmul_flops"]) == (30, 128)
    assert live.model()["roofline_us"] > 0
    assert "so far" in live.note("run_unfinished")
    assert (calls(runner.saved().model()), runner.saved().note("run_unfinished")) == (31, "")


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--delay", "-1"), ("--duration", "0"), ("--duration", "soon"), ("--max-size", "5"), ("--detail", "some")],
)
def test_bad_values_are_named(runner, flag, value):
    assert flag in runner.error("run", f"{flag}={value}", "--", "true")
