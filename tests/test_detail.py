"""Levels of detail in one run: times from all steps, work from the full ones, overhead from the bare."""

import json

import pytest

from support import Trace, calls, tensor

LINEAR = 2 * 8 * 8  # matmul flops for each row


def step(trace, level, fc_us=10, own_us=5, rows=1, layers=("fc",), stride=1, kind=1, dtype="float32", **detail):
    with trace.span("Net", inputs=[tensor(1, 8)]):
        trace.add("detail", level=level, stride=stride, kind=kind, **detail)
        trace.wait(own_us)
        for name in layers:
            if level == "bare":
                trace.wait(fc_us)
                continue
            with trace.span(name, type="Linear"):
                operands = [tensor(rows, 8, dtype=dtype), tensor(8, 8, dtype=dtype)]
                trace.wait(fc_us / 2)
                if level == "full":
                    trace.op("aten::linear", fc_us / 2, operands, tensor(rows, 8, dtype=dtype))
                else:
                    trace.wait(fc_us / 2)


def started():
    trace = Trace()
    step(trace, "full", 900)
    return trace


def test_times_are_of_all_steps_and_work_of_the_full_ones(runner):
    trace = started()
    step(trace, "full", 40, 9)
    for _ in range(5):
        step(trace, "layers")
    step(trace, "bare", 8)
    report = runner.analyse(trace)
    model, fc = report.model(), report.layers()["fc"]
    assert (model["steps"], model["duration_us"], model["matmul_flops"]) == (7, pytest.approx(137 / 7), LINEAR)
    # The bare step's 13 µs are divided among the layers as the time of the other steps is.
    fc_us = 90 / 124 * 137 / 7
    assert [fc["duration_us"], fc["ops"][0]["duration_us"], fc["ops"][0]["calls"]] == pytest.approx(
        [fc_us, fc_us / 2, 1]
    )
    assert model["sampling"] == {
        "timed_steps": 6,
        "full_steps": 1,
        "bare_steps": 1,
        "skipped_steps": 0,
        "work_varies": False,
        "overhead_percent": None,
        "overhead_margin_percent": None,
        "overhead_leaves_out": None,
        "thread_start_overhead_us": None,
    }
    assert model["spread"]["max_us"] == 49
    assert report["totals"]["op_time_us"] == pytest.approx(450 + 20 + 6 * fc_us / 2)
    assert sum(
        int(line.split()[-1]) for line in runner.text(trace, "--format", "folded").splitlines()
    ) == pytest.approx(137_000, abs=2)


def test_the_overhead_is_from_neighbours_so_a_drift_cancels(runner):
    trace = started()
    for number in range(80):
        speed, is_bare = 1.02**number, number % 8 == 4
        step(trace, "bare" if is_bare else "layers", (100 if is_bare else 110) * speed, 0)
    sampling = runner.analyse(trace).model()["sampling"]
    assert sampling["overhead_percent"] == pytest.approx(10 * 7 / 8, abs=0.01)
    assert sampling["overhead_margin_percent"] < 0.01
    assert "Profiling overhead: steps take 8." in runner.text(trace)


def test_a_later_warm_up_still_has_the_work(runner):
    trace = started()
    for level in ("full", "layers", "layers", "layers", "bare"):
        step(trace, level)
    for warmup in (3, 5):
        model = runner.analyse(trace, "--warmup", warmup).model()
        assert (calls(model), model["matmul_flops"], len(model["layers"])) == (6, LINEAR, 2)


def test_work_that_grows_is_weighed_by_the_steps_that_each_sample_stands_for(runner):
    trace = started()
    for number in range(1, 201):
        step(trace, "full" if number <= 10 or number % 20 == 0 else "layers", rows=number)
    report = runner.analyse(trace)
    assert report.model()["matmul_flops"] == pytest.approx(100.5 * LINEAR, rel=0.03)
    assert report.model()["sampling"]["work_varies"]
    assert "estimated from" in report.note("work_sampled")


def test_work_follows_a_layers_calls_and_is_unknown_where_no_full_step_had_it(runner):
    trace = started()
    step(trace, "full", layers=("a", "b"))
    for layers in (("a",), ("a", "a", "b"), ("a", "rare"), ("a", "b")):
        step(trace, "layers", layers=layers)
    report = runner.analyse(trace)
    flops = {name: layer["matmul_flops"] for name, layer in report.layers().items()}
    assert flops == {"Net": 0, "a": round(1.2 * LINEAR), "b": round(0.6 * LINEAR), "rare": None}
    assert report.model()["matmul_flops"] is None
    assert report.note("work_sampled")


def test_light_steps_take_the_precision_of_their_kind(runner):
    trace = Trace()
    for level in ("full", "full", "layers", "layers", "bare"):
        step(trace, level, 10, kind=1)
        step(trace, level, 4, kind=2, dtype="bfloat16")
    models = runner.analyse(trace)["models"]
    assert [(m["label"], calls(m), m["duration_us"]) for m in models] == [("Net", 5, 15), ("Net in bfloat16", 5, 9)]


def test_a_thinned_run_counts_every_step_and_weighs_its_end_like_its_start(runner):
    trace = started()
    for _ in range(400):
        step(trace, "layers", 10, 0)
    for _ in range(50):
        trace.add("skipped", kind=1, steps=7, total_ns=7 * 30_000)
        trace.wait(7 * 30)
        step(trace, "layers", 30, 0, stride=8, follows_gap=True)
    report = runner.analyse(trace)
    model = report.model()
    assert (model["steps"], model["duration_us"], model["total_us"]) == (800, 20, 905 + 400 * 10 + 400 * 30)
    assert (model["sampling"]["timed_steps"], model["sampling"]["skipped_steps"]) == (100, 350)
    assert model["between_steps"]["duration_us"] == 0
    note = report.note("slows_down")
    assert "10.0 µs in the first tenth of the run, and 30.0 µs in the last. The time of layer fc grew" in note
    assert report["shapes"][0]["steps"] == 801
    assert [each["step"] for each in model["step_times"] if each["duration_us"] == 30] == list(range(409, 802, 8))
    (runner.folder / "saved.json").write_text(json.dumps(report))
    assert runner.read("saved.json").model()["sampling"] == model["sampling"]


def test_the_bare_steps_of_a_session_cover_its_whole_run(runner):
    trace = Trace()

    def run(us, stride=1, **bare):
        with trace.span("net", type="InferenceSession", instance=1, **bare):
            trace.add("detail", level="full", stride=stride, kind=1)
            trace.wait(us) if bare else trace.call("fc", us)

    for _ in range(41):
        run(12)
    for _ in range(400):
        run(10, bare=True)
    for _ in range(50):
        trace.add("skipped", kind=1, steps=7, total_ns=7 * 30_000)
        run(30, stride=8, bare=True)
    report = runner.analyse(trace)
    model = report.model()
    assert (model["steps"], model["duration_us"], model["unprofiled_duration_us"]) == (840, 12, 20)
    assert model["step_times"][-1] == {"step": 841, "duration_us": 30, "kind": "bare"}
    assert report.note("slows_down").endswith("30.0 µs in the last. The layer times were measured before the slowdown.")
    assert "ONNX Runtime's layer times come only from the start" in report.note("steps_thinned")


def test_a_real_run(runner):
    report = runner.profile("""
        import threading
        class Late(nn.Module):
            pause = 0
            def forward(self, x):
                time.sleep(self.pause)
                return x
        class Steady(nn.Sequential): pass
        class Ranged(nn.Linear):
            def forward(self, x):
                with record_function("inside"): return super().forward(x)
        class Growing(nn.Linear):
            rows = 0
            def forward(self, x):
                self.rows += 1
                return super().forward(x.expand(self.rows, 8))
        class Short(Growing): pass
        class Cast(nn.Sequential): pass
        class Served(nn.Sequential): pass
        steady, ranged = Steady(nn.Linear(8, 8), Late()), Ranged(8, 8)
        growing, short, served = Growing(8, 8), Short(8, 8), Served(nn.Linear(8, 8))
        cast = Cast(nn.Embedding(2, 8), nn.Linear(8, 8))
        x, ids = torch.ones(1, 8), torch.ones(1, dtype=torch.long)
        for number in range(401):
            steady[1].pause = 0.003 if number > 280 else 0
            steady(x), ranged(x), growing(x)
        for _ in range(21): short(x)
        for _ in range(9): cast(ids)
        with torch.autocast("cpu"):
            for _ in range(7): cast(ids)
        cast.half()
        for _ in range(5): cast(ids)
        for _ in range(60):
            request = threading.Thread(target=served, args=(x,))
            request.start(), request.join()
        with torch.profiler.profile() as own:
            for _ in range(16): steady(x)
        print(sum(event.name == "aten::linear" for event in own.events()))
    """)
    assert runner.result.stdout == "16\n"
    steady = report.model("Steady")
    assert (steady["steps"], steady["matmul_flops"], steady["sampling"]["work_varies"]) == (416, LINEAR, False)
    assert steady["sampling"]["full_steps"] < 45
    assert 40 < steady["sampling"]["bare_steps"] < 200
    assert steady["sampling"]["overhead_percent"] is not None
    assert "1 grew most" in report.note("slows_down")
    assert (report.layers("Ranged")["inside"]["calls"], report.layers("Ranged")["inside"]["matmul_flops"]) == (
        1,
        LINEAR,
    )
    assert (report.model("Short")["matmul_flops"], report.model("Short")["sampling"]) == (
        pytest.approx(11.5 * LINEAR, rel=0.2),
        None,
    )
    assert report.model("Growing")["matmul_flops"] == pytest.approx(210 * LINEAR, rel=0.2)
    assert report.model("Growing")["sampling"]["work_varies"]
    casts = {model["label"]: calls(model) for model in report["models"] if model["name"] == "Cast"}
    assert casts == {"Cast": 9, "Cast in bfloat16": 7, "Cast in float16": 5}
    assert report.model("Served")["sampling"]["timed_steps"] > 40


LOOP = """
    a, b = nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8))
    for _ in range(40):
        with record_function("request"):
            for _ in range(6): b(a(torch.ones(1, 8)))
"""


def test_detail_full_records_every_step(runner):
    report = runner.profile(LOOP, flags=["--detail", "full"])
    assert [(calls(model), model["sampling"]) for model in report["models"]] == [(240, None)] * 2


@pytest.mark.parametrize("at_run", [True, False])
def test_a_range_of_several_calls_can_be_the_step(runner, at_run):
    runner.profile(LOOP, flags=["--step", "request"] if at_run else [])
    model = runner.read(runner.out, "--step", "request").model()
    assert (calls(model), model["matmul_flops"]) == (40, 12 * LINEAR)
    assert [layer["calls"] for layer in model["layers"]] == [1, 6, 6, 6]


def test_an_inner_step_has_no_bare_calls_if_the_run_names_it(runner):
    source = "model = nn.Sequential(nn.Linear(8, 8))\nfor _ in range(50): model(torch.ones(1, 8))"
    model = runner.profile(source, flags=["--step", "Linear"]).model()
    assert (calls(model), model["matmul_flops"]) == (50, LINEAR)
    runner.profile(source)
    later = runner.read(runner.out, "--step", "Linear")
    assert f"{50 - calls(later.model())} calls" in later.note("steps_uncounted")


def test_work_that_the_first_tensor_does_not_tell(runner):
    report = runner.profile("""
        class Second(nn.Linear):
            def forward(self, x, y): return super().forward(y)
        class Looped(nn.Linear):
            def forward(self, x, times): return [nn.Linear.forward(self, x) for _ in range(times)]
        class Hidden(nn.Linear):
            rows = 1
            def forward(self, x):
                if self.rows == 1: return super().forward(x)
                with record_function("slow"):
                    time.sleep(0.005)
                    return super().forward(x.expand(self.rows, 8))
        class Experts(nn.ModuleList):
            def forward(self, x): return self[next(turns)](x)
        turns = iter([0] * 50 + [0, 0, 1] * 30)
        second, looped, hidden, x = Second(8, 8), Looped(8, 8), Hidden(8, 8), torch.ones(1, 8)
        experts = Experts([nn.Linear(8, 8), nn.Linear(8, 8)])
        for number in range(140):
            hidden.rows = size = 1 if number < 5 else 100
            second(x, torch.ones(size, 8)), looped(x, size), hidden(x), experts(x)
    """)
    flops = {model["name"]: model["matmul_flops"] / LINEAR for model in report["models"]}
    near = pytest.approx((4 + 135 * 100) / 139, rel=0.03)
    assert flops == {"Second": near, "Looped": near, "Hidden": near, "Experts": pytest.approx(1)}


def test_each_decoded_sequence_has_the_work_of_its_own_cache(runner):
    source = """
        class Decoder(nn.Linear):
            def forward(self, token, cache): return super().forward(cache)
        decoder = Decoder(8, 8)
        for prompt in (10, 900, 30, 400, 10, 600):
            for length in range(prompt, prompt + 30):
                decoder(torch.ones(1, 1 if length > prompt else 5), torch.ones(length, 8))
    """
    # The steps that a mean leaves out are those that happened to be slow or fast.
    assert runner.profile(source).model("Decoder (1×1)")["matmul_flops"] == pytest.approx(340 * LINEAR, rel=0.3)
    details = [json.loads(line) for line in runner("dump", runner.out).stdout.splitlines() if '"detail"' in line]
    assert [detail["level"] for detail in details[1::30]] == ["full"] * 6


def test_profilers_that_start_inside_a_light_step_see_operators(runner):
    runner.profile("""
        class Net(nn.Linear):
            def forward(self, x, watch):
                if not watch: return super().forward(x)
                with watch() as own: super().forward(x)
                print("aten::linear" in [event.name for event in own.function_events])
        net = Net(8, 8)
        from torch.autograd import profiler, profiler_legacy
        for watch in [None] * 4 + [profiler.profile, profiler_legacy.profile]: net(torch.ones(8), watch)
    """)
    assert runner.result.stdout == "True\nTrue\n"
