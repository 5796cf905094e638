"""Go's own pprof reads what `--format pprof` writes."""

import os
import re
import shutil
import subprocess

import pytest

from support import HOSTILE_NAMES, Trace, hostile_net, transformer_step

pytestmark = pytest.mark.skipif(not shutil.which("go"), reason="needs Go")


def pprof(runner, *flags):
    environment = os.environ | {"GOTOOLCHAIN": "local", "GOTELEMETRY": "off", "HOME": str(runner.folder)}
    command = ["go", "tool", "pprof", "-unit=us", "-nodefraction=0", *flags, runner.folder / "out.pb.gz"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def cumulative_us(runner, *flags):
    rows = re.findall(r"^ *\S+ +\S+% +\S+% +([\d.]+)(?:us)? +\S+%  (.*)$", pprof(runner, "-top", *flags), re.MULTILINE)
    return {name: float(us) for us, name in rows}


def test_layers_are_frames_with_the_time_of_all_steps(runner):
    trace = Trace()
    for _ in range(5):
        transformer_step(trace)
    runner("report", trace.save(runner.folder), "-o", "out.pb.gz")
    times_us = cumulative_us(runner)
    assert (times_us["net"], times_us["head"], times_us["aten::linear"]) == (4 * 1400, 4 * 500, 4 * 600)
    assert cumulative_us(runner, "-tagfocus=layer_type=Attention")["net"] == 4 * 300


def test_steps_that_were_only_counted_have_their_time(runner):
    trace = Trace()
    for _ in range(3):
        with trace.span("net"):
            trace.add("detail", level="full", stride=1, kind=1).call("fc", 100)
    trace.add("skipped", kind=1, steps=98, total_ns=98 * 100_000)
    runner("report", trace.save(runner.folder), "-o", "out.pb.gz")
    assert cumulative_us(runner)["fc"] == 100 * 100


def test_names_stay_text(runner):
    runner("report", hostile_net().save(runner.folder), "--format", "pprof", "-o", "out.pb.gz")
    assert {name for name in HOSTILE_NAMES if "\n" not in name} <= set(cumulative_us(runner))


def test_sampled_stacks_have_layers_above_their_functions(runner, perf_event):
    runner.profile("net, x = nn.Linear(512, 512), torch.ones(512, 512)\nfor _ in range(50): net(x)", flags=["--stacks"])
    runner("report", runner.out, "--stacks", "--format", "pprof", "-o", "out.pb.gz")
    folded = [line.rpartition(" ") for line in (runner.out / "cpu.folded").read_text().splitlines()]
    in_steps_us = sum(int(weight) for stack, _, weight in folded if stack.startswith("Linear;")) / 1000
    assert cumulative_us(runner)["Linear"] == pytest.approx(in_steps_us, rel=1e-4)
    assert re.search(r"^Type: cpu\nTime: \w+ \d+, 20\d\d", pprof(runner, "-top"), re.MULTILINE)
