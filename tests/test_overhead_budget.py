"""A long run has layers in only some steps, and still counts and times every step under the right model."""

import pytest

from job_support import NET, NET_FLOPS, all_steps
from support import Trace, tensor


def test_a_step_with_layers_stands_for_the_timing_only_steps_of_its_period(runner):
    """The layer `a` has most of the time in the first 8 steps, and `b` has it in the other 64."""
    trace = Trace()

    def step(a_us, b_us, **detail):
        with trace.span("Net", inputs=[tensor(1)]):
            trace.add("detail", stride=1, kind=1, **detail)
            trace.wait(a_us + b_us) if detail["level"] == "bare" else trace.call("a", a_us).call("b", b_us)

    step(90, 10, level="full")
    for _ in range(8):
        step(90, 10, level="layers")
    for number in range(64):
        step(0, 100, level="bare") if number % 8 else step(0, 100, level="layers", layers_period=8)
    report = runner.analyse(trace)
    assert (report.model()["steps"], report.model()["duration_us"]) == (72, pytest.approx(100))
    assert report.layers()["a"]["duration_us"] == pytest.approx(90 * 8 / 72)


@pytest.mark.parametrize("flags", [[], ["--stacks"]])
def test_a_small_model_has_layers_in_few_steps(runner, flags):
    model = runner.profile(NET + "for _ in range(20_000): net(x)", flags=flags).model()
    assert (all_steps(model), model["matmul_flops"]) == (20_000, NET_FLOPS)
    assert model["sampling"]["bare_steps"] > 16_000
    assert model["sampling"]["full_steps"] >= 4


def test_a_change_after_many_equal_steps_is_seen_at_once(runner):
    """The hook takes a shortcut for a step that repeats the previous one, which must not hide any change."""
    report = runner.profile(
        NET
        + """
other = type("Other", (nn.Linear,), {})(8, 16)
def repeat():
    for _ in range(2000): net(x)
repeat(), [net(x[:2]) for _ in range(3)]
repeat(), [other(x) for _ in range(4)]
repeat()
with torch.autocast("cpu"): [net(x) for _ in range(5)]
repeat(), net.half(), [net(x.half()) for _ in range(6)], net.float()
repeat()
with torch.profiler.profile() as own: [net(x) for _ in range(7)]
print(sum(event.name == "aten::linear" for event in own.events()))
"""
    )
    assert runner.result.stdout == "7\n"
    assert sorted(map(all_steps, report["models"])) == [3, 4, 5, 6, 10_007]


def test_a_repeated_step_may_raise_or_fork(runner):
    report = runner.profile("""
        class Net(nn.Sequential):
            action = None
            def forward(self, x): return self.action() if self.action else super().forward(x)
        net, x = Net(nn.ReLU()), torch.ones(1)
        def fail(): raise KeyError("mine")
        for action in [fail] * 5 + [os.fork] * 5:
            net.action = None
            for _ in range(1000): net(x)
            net.action = action
            try: child = net(x)
            except KeyError as error: print(error.args[0], flush=True)
            else: os.waitpid(child, 0) if child else os._exit(0)
    """)
    assert runner.result.stdout == "mine\n" * 5
    assert "5 steps" in report.note("failed_steps")
    assert report.model()["steps"] + report.model()["warmup_steps"] == 10_005


def test_a_direct_forward_is_seen_after_many_calls_of_its_child(runner):
    source = """
class Outer(nn.Module):
    def forward(self, x): return self.inner(x)
outer = Outer()
outer.inner = net
for _ in range(3000): net(x)
for _ in range(100):
    outer.forward(x)
    for _ in range(20): net(x)
"""
    report = runner.profile(NET + source)
    assert {model["name"]: all_steps(model) for model in report["models"]} == {"Sequential": 5000, "Outer": 100}


def test_steps_inside_ranges_keep_to_the_budget(runner):
    model = runner.profile(NET + "for _ in range(5000):\n    with record_function('request'): net(x), net(x)").model()
    assert (all_steps(model), model["sampling"]["bare_steps"] > 8000) == (10_000, True)


def test_a_long_run_keeps_enough_steps_with_layers_for_work_that_varies(runner):
    report = runner.profile("""
        class Net(nn.Sequential):
            def forward(self, x): return super().forward(x) if number % 2 else x
        net, x = Net(nn.Linear(8, 8)).requires_grad_(False), torch.ones(1, 8)
        for number in range(300_000): net(x)
    """)
    assert report.model()["sampling"]["skipped_steps"] > 0
    assert report.model()["sampling"]["timed_steps"] > 300
    assert report.layers()["0"]["calls"] == pytest.approx(0.5, abs=0.15)


def test_skipped_slow_steps_go_to_the_layer_that_is_slow_in_the_recorded_ones(runner):
    """Every third step spends 900 µs in `slow`. One recorded step in 10 has layers, and 9 steps in 10 are skipped."""
    trace = Trace()
    for number in range(301):
        slow_us = 900 * (number % 3 == 1)
        level = "full" if number % 10 == 0 else "bare"
        with trace.span("Net", inputs=[tensor(1)]):
            trace.add("detail", level=level, stride=10, kind=1, layers_period=10)
            trace.wait(100 + slow_us) if level == "bare" else trace.call("fast", 100).call("slow", slow_us)
    report = runner.analyse(trace.add("skipped", kind=1, steps=2700, total_ns=2700 * 400_000))
    assert report.layers()["slow"]["duration_us"] == pytest.approx(300)
