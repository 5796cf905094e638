"""torch.compile, and the other ways to capture a model."""

import sys

import torch_checks
from support import Trace, calls, tensor


def test_kernels_and_external_calls_land_on_their_modules(runner):
    torch_checks.check_compiled(runner, sys.executable)


def test_other_backends_and_exported_modules(runner):
    report = runner.profile("""
        class Plain(nn.Sequential): pass
        class Foreign(nn.Linear):
            def forward(self, x): return super().forward(x)
        x = torch.ones(2, 8)
        plain = torch.compile(Plain(nn.Linear(8, 8)), backend="aot_eager")
        exported = torch.export.export(nn.Linear(8, 16), (x,)).module()
        foreign = torch.compile(Foreign(8, 8), backend=lambda *_: lambda *_: (x,))
        for model in (plain, exported, foreign):
            for _ in range(5): model(x)
    """)
    flops = {model["name"]: (calls(model), model["matmul_flops"]) for model in report["models"]}
    assert flops == {"Plain": (5, 256), "GraphModule": (5, 512), "Foreign": (5, None)}


def test_a_step_that_compiles_is_no_part_of_the_mean(runner):
    trace = Trace().add("thread", pid=1, tid=1)
    for us in (9000, 10, 10, 5000, 10):
        if us > 10:
            trace.event("compilation", start_us=trace.now + 1, end_us=trace.now + us - 9, pid=1, tid=1)
        trace.call("Net", us, inputs=[tensor(4)])
    report = runner.analyse(trace)
    assert (report.model()["duration_us"], report.model()["steps"], report.model()["left_out_steps"]) == (10, 3, 1)
    assert [(row["recompilation"], row["duration_us"]) for row in report["compilations"]] == [
        (False, 8990),
        (True, 4990),
    ]
    assert "4.99 ms was in 1 step that compiled a model again" in report.note("compiled")
