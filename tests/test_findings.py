"""Each finding, on a recording that has its fault and on one that does not."""

import pytest

from support import Trace, tensor

NCHW = tensor(1, 32, 64, 64)
NHWC = tensor(1, 32, 64, 64, strides=[32 * 64 * 64, 1, 32 * 64, 32])
WEIGHT = tensor(32, 32, 3, 3)


def convolution(trace, image, relayout_us=0):
    with trace.span("aten::conv2d", "op", inputs=[image, WEIGHT], outputs=[image]):
        if relayout_us:
            trace.op("aten::clone", relayout_us, [WEIGHT], WEIGHT)
        trace.op("aten::mkldnn_convolution", 1000)
    trace.op("aten::relu_", 100, [image], image)


def findings(runner, body, gap_us=0):
    trace = Trace()
    for step in range(4):
        with trace.span("net"):
            body(trace, step)
        trace.wait(gap_us)
    return runner.analyse(trace).findings()


def test_a_healthy_model_gets_none(runner):
    assert findings(runner, lambda trace, _: convolution(trace, NHWC), gap_us=50) == {}
    assert "What to change" not in runner("report", "trace.jsonl").stdout


def test_layout(runner):
    assert findings(runner, lambda trace, _: convolution(trace, NCHW))["layout"]["estimated_saving_us"] == 200
    assert "Estimated saving: 200 µs" in runner("report", "trace.jsonl").stdout
    assert findings(runner, lambda trace, _: convolution(trace, NHWC, 80))["layout"]["estimated_saving_us"] == 80


@pytest.mark.parametrize(
    ("before", "training", "found"), [("conv2d", 0, True), ("conv2d", 1, False), ("add", 0, False)]
)
def test_batch_norm(runner, before, training, found):
    def body(trace, _):
        trace.op(f"aten::{before}", 1000, [NHWC, WEIGHT], NHWC)
        trace.op("aten::batch_norm", 300, [NHWC, *[tensor(32)] * 4, training], NHWC)

    assert list(findings(runner, body)) == ["fold_batch_norm"] * found
    assert ("model.eval()" in runner("report", "trace.jsonl").stdout) == bool(training)


@pytest.mark.parametrize(("faults", "freed", "found"), [(1000, True, True), (1000, False, False), (3, True, False)])
def test_allocator_churn(runner, faults, freed, found):
    def usage(trace, steps):
        count = steps * faults
        trace.add("usage", process_faults=count, thread_faults=count, thread_system_ns=count * 400, thread_cpu_ns=0)

    def body(trace, step):
        usage(trace, step)
        trace.add("allocation", address=1, bytes=5_000_000)
        convolution(trace, NHWC)
        if freed:
            trace.add("release", address=1)
        usage(trace, step + 1)

    result = findings(runner, body)
    assert list(result) == ["allocator_churn"] * found
    assert not found or result["allocator_churn"]["estimated_saving_us"] == 400


def test_many_small_operators(runner):
    def body(trace, _):
        for _ in range(100):
            trace.op("aten::relu", 2, [tensor(4)], tensor(4)).wait(3)

    assert "torch.compile" in findings(runner, body)["python_overhead"]["snippet"]


def test_slow_python_is_placed(runner):
    def body(trace, _):
        convolution(trace, NHWC)
        trace.call("tokenizer", 5000)

    assert "5.00 ms of that is in tokenizer" in findings(runner, body)["python_overhead"]["evidence"]


def test_findings_are_ranked_by_saving(runner):
    result = findings(runner, lambda trace, _: convolution(trace, NCHW), gap_us=900)
    assert [(code, finding["estimated_saving_us"]) for code, finding in result.items()] == [
        ("between_steps", 900),
        ("layout", 200),
    ]


def test_frozen_batch_norm(runner):
    def body(trace, _):
        with trace.span("conv", type="Conv2d"):
            convolution(trace, NHWC)
        with trace.span("bn", type="FrozenBatchNorm2d"):
            trace.op("aten::mul", 400, [NHWC], NHWC)

    assert findings(runner, body)["fold_frozen_batch_norm"]["estimated_saving_us"] == 400


def test_a_pause_is_reported_once_for_each_loop(runner):
    trace = Trace()
    for loop in (["a", "b"], ["c"]):
        for _ in range(4):
            for name in loop:
                trace.call(name, 1000)
            trace.wait(2000)
    report = runner.analyse(trace)
    assert ["between_steps" in report.findings(name) for name in "abc"] == [True, False, True]
