"""Counters, stacks and shapes by layer, from small recordings with exact times."""

import csv
import io
import random

import pytest

from support import Trace, tensor

TIME, SWITCHES, FAULTS = range(3)
MAIN = {"pid": 1, "tid": 1}


class CpuTrace(Trace):
    """Its steps are on thread 1 of process 1."""

    def __init__(self, threads=1, cover=True):
        super().__init__()
        self.frames = {}
        for index, name in enumerate(("task-clock", "context-switches", "page-faults")):
            self.event("cpu_counter", id=index, name=name, method="exact", total=0)
        if cover:
            self.event("cpu_cover", start_us=0, end_us=10**9)
        self.add("thread", **MAIN).add("settings", threads=threads, operators=True)

    def counter(self, name, total, enabled=100, running=100, method="sampled", **fields):
        index = sum(event["event"] == "cpu_counter" for event in self.events)
        times = {"enabled_us": enabled, "running_us": running}
        self.event("cpu_counter", id=index, name=name, method=method, total=total, **times, **fields)
        return index

    def spawn(self, tid, pid=1, parent=MAIN):
        return self.add("cpu_spawn", pid=pid, tid=tid, parent=parent)

    def run(self, start, end, tid=1, pid=1, switched=False):
        return self.event("cpu_run", start_us=start, end_us=end, pid=pid, tid=tid, switched=switched)

    def count(self, at, counter, value):
        return self.event("cpu_count", start_us=at, counter=counter, value=value, **MAIN)

    def sample(self, at, *stack, tid=1, period=1000):
        """A frame is a function of libm.so, or (function, library). The innermost comes last."""
        frame = 0
        for entry in stack:
            function, library = entry if isinstance(entry, tuple) else (entry, "libm.so")
            key = (frame, function, library)
            if key not in self.frames:
                self.frames[key] = len(self.frames) + 1
                self.add("cpu_frame", id=self.frames[key], caller=frame, function=function, library=library)
            frame = self.frames[key]
        return self.event("cpu_sample", time_us=at, pid=1, tid=tid, period_us=period, frame=frame)

    def two_layers(self, us=100):
        with self.span("net"):
            self.call("a", us).call("b", us)
        return self

    def sampled_step(self, *stacks):
        """One step that is busy for a millisecond in each of the stacks."""
        start = self.now
        self.call("net", 1000 * len(stacks)).run(start, self.now)
        for index, stack in enumerate(stacks):
            self.sample(start + 1000 * index + 500, *stack)
        return self


def counts(report, counter, name=None):
    return {name: layer["counters"][counter] for name, layer in report.layers(name).items()}


def cpu_us(report, name=None):
    return {name: round(ns / 1000, 6) for name, ns in counts(report, "task-clock", name).items()}


def folded(runner, trace):
    lines = runner.text(trace, "--format", "folded", "--stacks").splitlines()
    return {stack: int(weight) // 10**6 for stack, weight in (line.rsplit(" ", 1) for line in lines)}


def test_an_operator_that_keeps_four_threads_busy(runner):
    trace = CpuTrace(threads=4)
    with trace.span("net"):
        with trace.span("wide"):
            trace.op("aten::mm", 100)
        trace.call("narrow", 100)
    trace.run(0, 200)
    for tid in (2, 3, 4):
        trace.spawn(tid).run(0, 100, tid)
    report = runner.analyse(trace)
    wide, narrow = report.layers()["wide"], report.layers()["narrow"]
    assert (wide["duration_us"], wide["counters"]["task-clock"], wide["parallel_efficiency"]) == (100, 400_000, 1)
    assert narrow["parallel_efficiency"] == 0.25
    assert report.model()["counters"]["task-clock"] == 500_000
    rows = list(csv.DictReader(io.StringIO(runner.text(trace, "--format", "csv", "--table", "counters"))))
    assert [float(row["layer_cpu_time (us)"]) for row in rows] == [0, 400, 100]


def test_faults_and_switches_land_where_they_happen(runner):
    trace = CpuTrace().two_layers().run(0, 30, switched=True).run(60, 250, switched=True)
    trace.add("cpu_hits", counter=FAULTS, times_ns=[99_999, 100_000, 150_000, 200_000], **MAIN)
    report = runner.analyse(trace)
    assert cpu_us(report) == {"net": 0, "a": 70, "b": 100}
    assert counts(report, "context-switches") == {"net": 0, "a": 1, "b": 0}
    assert counts(report, "page-faults") == {"net": 0, "a": 1, "b": 2}


@pytest.mark.parametrize("seed", range(5))
def test_cpu_time_is_the_overlap_of_runs_and_layers(runner, seed):
    dice = random.Random(seed)
    trace, owners = CpuTrace(), []
    for _ in range(3):
        with trace.span("net"):
            for name in "abc":
                us = dice.randint(1, 40)
                trace.call(name, us)
                owners += [name] * us
        trace.wait(7)
        owners += [None] * 7
    runs = [(0, trace.now, 1)]
    for tid in (2, 3):
        edges = sorted(dice.sample(range(trace.now), 12))
        runs += [(start, end, tid) for start, end in zip(edges[::2], edges[1::2], strict=True)]
    dice.shuffle(runs)
    for run in runs:
        trace.run(*run)
    expected = {name: sum(owners[start:end].count(name) for start, end, _ in runs) / 3 for name in "abc"}
    assert cpu_us(runner.analyse(trace, "--warmup", "0")) == pytest.approx(expected | {"net": 0})


def test_a_worker_serves_the_thread_that_started_it(runner):
    trace = CpuTrace().call("one", 100).run(0, 100)
    trace.now = 0
    trace.add("thread", pid=1, tid=2).call("two", 100).run(0, 100, tid=2)
    trace.spawn(3, parent={"pid": 1, "tid": 2}).run(0, 40, tid=3)
    report = runner.analyse(trace)
    assert (cpu_us(report, "one"), cpu_us(report, "two")) == ({"one": 100}, {"two": 140})
    assert not report.note("counters_shared")
    shared = runner.analyse(trace.run(0, 60, tid=4))
    assert (cpu_us(shared, "one"), cpu_us(shared, "two")) == ({"one": 130}, {"two": 170})
    assert "shared evenly" in shared.note("counters_shared")


def test_a_worker_that_once_ran_a_step_serves_later_ones(runner):
    trace = CpuTrace().add("thread", pid=1, tid=2).call("warm", 50).spawn(2).run(0, 250, tid=2)
    report = runner.analyse(trace.add("thread", **MAIN).two_layers().run(50, 51))
    assert (cpu_us(report, "warm"), cpu_us(report, "net")) == ({"warm": 50}, {"net": 0, "a": 101, "b": 100})


def test_the_thread_that_starts_a_request_is_no_worker_of_it(runner):
    trace = CpuTrace().add("thread", pid=1, tid=2).call("net", 100).spawn(2).run(0, 100).run(0, 1, tid=2)
    assert cpu_us(runner.analyse(trace)) == {"net": 1}


def test_a_child_process_counts_for_its_parent_unless_it_has_steps(runner):
    trace = CpuTrace().two_layers().run(0, 200).spawn(9, pid=9).run(100, 200, tid=9, pid=9)
    report = runner.analyse(trace)
    assert cpu_us(report)["b"] == 200
    assert "33%" in report.note("counters_of_children")
    trace.now = 100
    report = runner.analyse(trace.add("thread", pid=9, tid=9).call("own", 50))
    assert (cpu_us(report, "net")["b"], cpu_us(report, "own")) == (100, {"own": 50})


def test_a_counter_that_took_turns_is_scaled(runner):
    trace = CpuTrace().two_layers().run(0, 200)
    trace.count(150, trace.counter("branches", 1000, enabled=100, running=25), 1000)
    trace.counter("starved", 0, running=0)
    report = runner.analyse(trace)
    assert (report["totals"]["counters"]["branches"], counts(report, "branches")["b"]) == (4000, 4000)
    assert [counter["name"] for counter in report["counters"] if counter["scaled"]] == ["branches"]
    assert "branches" in report.note("counters_scaled")
    assert (report["totals"]["counters"]["starved"], counts(report, "starved")["b"]) == (None, None)
    assert "starved" in report.note("counters_unknown")


def test_flops_and_dram_bytes_stand_beside_the_modelled_ones(runner):
    trace = CpuTrace()
    with trace.span("net"):
        trace.op("aten::mm", 100, [tensor(4, 4), tensor(4, 4)], tensor(4, 4))
    trace.run(0, 100)
    for weight, instructions in ((1, 8), (8, 16)):
        trace.count(50, trace.counter("flops", instructions, weight=weight), instructions)
    trace.count(50, trace.counter("llc-misses", 3), 3)
    (row,) = csv.DictReader(io.StringIO(runner.text(trace, "--format", "csv", "--table", "counters")))
    assert [float(row[key]) for key in ("layer_modelled_flops", "flops", "dram-bytes-estimate")] == [128, 136, 192]
    assert "an estimate from cache misses" in runner.text(trace)

    reads = trace.counter("dram-read-bytes", 10, method="machine", weight=64)
    trace.event("cpu_count", start_us=50, end_us=150, pid=0, tid=0, counter=reads, value=10)
    counters = runner.analyse(trace).layers()["net"]["counters"]
    assert counters["dram-read-bytes"] == 320
    assert "dram-bytes-estimate" not in counters


def test_ipc_needs_enough_samples(runner):
    trace = CpuTrace()
    with trace.span("net"):
        trace.call("long", 50_000).call("short", 1000)
    trace.run(0, trace.now)
    for name, value in (("cycles", 100), ("instructions", 250)):
        counter = trace.counter(name, 2 * value)
        trace.count(10, counter, value).count(50_010, counter, value)
    layers = runner.analyse(trace).layers()
    assert [(layers[name]["ipc"], layers[name]["estimates_rough"]) for name in ("long", "short")] == [
        (2.5, False),
        (None, True),
    ]


def test_a_step_with_lost_records_is_left_out_of_the_counters(runner):
    trace = CpuTrace().two_layers().two_layers().run(0, 210)
    trace.event("cpu_loss", start_us=210, end_us=390, records=17)
    report = runner.analyse(trace, "--warmup", "0")
    assert cpu_us(report) == {"net": 0, "a": 100, "b": 100}
    assert "17 records" in report.note("perf_lost")
    assert "1 of 2 steps" in report.note("counters_incomplete")


def test_a_throttled_step_is_left_out_of_what_is_sampled(runner):
    trace = CpuTrace().two_layers().two_layers().run(0, 300).sample(150, "f")
    trace.count(150, trace.counter("cycles", 80), 40).event("cpu_loss", start_us=300, end_us=400, throttled=True)
    report = runner.analyse(trace, "--warmup", "0")
    assert (counts(report, "cycles")["b"], cpu_us(report)["b"]) == (40, 50)
    assert report.model()["samples"]["activities_us"]["computing"] == 1000
    assert report.note("perf_throttled")
    assert not report.note("perf_lost")


def test_a_replay_that_takes_no_time_on_the_host_has_no_note(runner):
    trace = CpuTrace().run(0, 1000)
    for start in range(0, 1000, 200):
        trace.launch((start + 10, start + 100, {"node": 1}), action="graph").wait(200)
    report = runner.analyse(trace)
    assert report.model()["gpu_duration_us"] == 90
    assert not report.note("counters_incomplete")


@pytest.mark.parametrize(
    "trace",
    [CpuTrace(cover=False).two_layers().run(0, 200), CpuTrace().two_layers().run(0, 200, tid=77, pid=77)],
    ids=["the watcher died", "another pid namespace"],
)
def test_what_was_not_watched_is_unknown_and_not_zero(runner, trace):
    report = runner.analyse(trace)
    assert set(counts(report, "task-clock").values()) == {None}
    assert "unknown" in report.note("counters_incomplete")


def test_samples_hang_under_model_layer_and_operator(runner):
    trace = CpuTrace()
    for _ in range(2):
        with trace.span("net"), trace.span("fc"):
            trace.op("aten::mm", 100).wait(100)
    trace.run(0, 500).spawn(2)
    trace.sample(50, "f").sample(250, "f", ("", "[jit]")).sample(260, ("jit_conv", "[jit]"), tid=2)
    trace.sample(350, "f", ("clear_page", "[kernel]")).sample(450, "main", "a;b")
    assert folded(runner, trace) == {
        "net (warm-up);fc;aten::mm;f": 1,
        "net;fc;aten::mm;f;[jit]": 1,
        "net;fc;aten::mm;[jit];jit_conv": 1,
        "net;fc;f;clear_page_[k]": 1,
        "(outside steps);main;a:b": 1,
    }


def test_frames_without_a_symbol_are_named_by_their_library(runner):
    stacks = [[("", "liba.so")], [("", "liba.so")], [("", "libb.so")], ["f"]]
    functions = runner.analyse(CpuTrace().sampled_step(*stacks)).model()["samples"]["functions"]
    assert {each["name"]: each["cpu_time_us"] for each in functions} == {
        "[liba.so]": 2000,
        "[libb.so]": 1000,
        "f": 1000,
    }


def test_names_are_whole(runner):
    symbols = {
        "_ZN1kIL4Mode0EE3runEv": "k<(Mode)0>::run",
        "_ZN1kIL4Mode1EE3runEv": "k<(Mode)1>::run",
        "_ZNK1fclEi": "f::operator()",
        "_ZN12_GLOBAL__N_11gEv": "(anonymous namespace)::g",
        "_Z3maxIiET_S0_S0_": "max<int>",
        "_ZlsRSoRK1a": "operator<<",
        "_Znwm": "operator new",
        "_ZZ4mainENKUliE_clEi": "main::{lambda(int)#1}::operator()",
        "_Znot a symbol": "_Znot a symbol",
    }
    trace = CpuTrace().sampled_step(*([symbol] for symbol in symbols))
    assert set(folded(runner, trace)) == {f"net;{name}" for name in symbols.values()}


def test_spinning_is_told_apart_from_work(runner):
    trace = CpuTrace(threads=2).sampled_step(*[["gemm"]] * 40).spawn(2).run(0, 40_000, tid=2)
    for index in range(40):
        pool = ("", "libgomp.so.1")
        trace.sample(1000 * index + 1, *([pool, "gemm"] if index < 10 else [pool]), tid=2)
    model = runner.analyse(trace).model()
    assert (model["counters"]["task-clock"], model["waiting_us"], model["parallel_efficiency"]) == (80e6, 30e3, 0.625)


@pytest.mark.parametrize(
    ("stack", "code"),
    [
        (["compile", "_ZN2ov4pass15ConstantFolding12run_on_modelEv", "gemm"], "graph_optimisation"),
        (["_ZN4llvm11PassManager3runEv", ("malloc", "libc.so.6")], "compilation"),
        ([("malloc", "libc.so.6"), ("clear_page", "[kernel]")], "allocation"),
        ([("jit_uni_reorder_kernel_f32", "[jit]")], "reorders"),
    ],
)
def test_time_that_is_not_arithmetic_is_a_finding(runner, stack, code):
    python = [("_PyEval_EvalFrameDefault", "python3")]
    trace = CpuTrace().sampled_step(*[python + stack] * 91, *[[*python, "gemm"]] * 3, *[python] * 6)
    finding = runner.analyse(trace).findings()[code]
    assert finding["estimated_saving_us"] == 91_000
    assert finding["evidence"].startswith("91%")
    assert "3% is computing" in finding["evidence"]
    assert code not in runner.analyse(CpuTrace().sampled_step(*[stack] * 5, *[["gemm"]] * 95)).findings()
    assert code not in runner.analyse(CpuTrace().sampled_step(*[stack] * 5)).findings(), "too few samples"


def test_names_that_only_look_like_overhead(runner):
    names = ["_ZN14PyramidPooling7forwardEv", "tc_gemm", "mi_score", "ReorderBoxes", "mmap_index_search"]
    samples = runner.analyse(CpuTrace().sampled_step(*([name] for name in names))).model()["samples"]
    assert {function["activity"] for function in samples["functions"]} == {"computing"}


def test_a_few_operators_do_not_hide_the_rest_of_a_program(runner):
    trace = CpuTrace().op("aten::add", 100).run(0, 5000).sample(50, "add")
    for at in range(1000, 5000, 1000):
        trace.sample(at, "sha512")
    assert "sha512 80%" in runner.analyse(trace).note("samples_outside_steps")


def test_a_loss_of_unknown_size_is_noted(runner):
    trace = CpuTrace().two_layers().run(0, 200).event("cpu_loss", start_us=300, end_us=400)
    assert runner.analyse(trace).note("perf_lost").startswith("Some records")


def shaped(first_us):
    trace = Trace()
    for repeat in range(4):
        for length in (8, 16, 32):
            trace.call("net", first_us(length) if repeat == 0 else 1000, inputs=[tensor(1, length)])
    return trace


def test_slow_first_steps_of_new_shapes(runner):
    trace = shaped(lambda _length: 30_000)
    report = runner.analyse(trace)
    assert [
        (row["input_shape"], row["steps"], row["first_step_us"], row["repeat_median_us"]) for row in report["shapes"]
    ] == [([1, length], 4, 30_000, 1000) for length in (8, 16, 32)]
    (finding,) = report["findings"]
    assert (finding["code"], finding["estimated_saving_us"]) == ("new_shapes", 58_000)
    assert "30.0× slower on each new input shape" in runner.text(trace).split("\n## ")[0]


def test_what_a_framework_calls_compiling_is_compilation(runner):
    trace = CpuTrace().sampled_step(*[[("_PyEval_EvalFrameDefault", "python3")]] * 50)
    trace.event("compilation", start_us=0, end_us=40_000, **MAIN).event(
        "compilation", start_us=0, end_us=50_000, pid=1, tid=2
    )
    assert (
        runner.analyse(trace)
        .findings()["compilation"]["evidence"]
        .startswith("80% of the sampled CPU time is compilation, and")
    )
    assert folded(runner, trace)["net;(compiling);_PyEval_EvalFrameDefault"] == 40


def test_shapes_that_never_come_again(runner):
    def findings(us_at, compiles=False):
        trace = Trace().call("net", 900, inputs=[tensor(1, 10)])
        if not compiles:
            trace.call("net", 100, inputs=[tensor(1, 10)])
        for length in (20, 40, 80):
            if compiles:
                trace.event("compilation", start_us=trace.now, end_us=trace.now + 49_000)
            trace.call("net", us_at(length), inputs=[tensor(1, length)])
        return [finding["estimated_saving_us"] for finding in runner.analyse(trace)["findings"]]

    assert findings(lambda _length: 50_000) == [150_000 - 400 - 1600 - 6400]
    assert findings(lambda _length: 50_000, compiles=True) == [3 * 49_000]
    assert findings(lambda length: length**2) == [], "attention is only slower on longer inputs"


def test_a_slow_first_step_of_all_is_only_warm_up(runner):
    assert not runner.analyse(shaped(lambda length: 90_000 if length == 8 else 1200))["findings"]


def test_stacks_that_were_not_recorded(runner):
    path = CpuTrace().two_layers().save(runner.folder)
    assert "giving --stacks to `run`" in runner.error("report", path, "--format", "folded", "--stacks")


def test_bad_stacks(runner):
    path = CpuTrace().add("cpu_frame", id=1, caller=1, function="f", library="l").save(runner.folder)
    assert "each after its caller" in runner.error("report", path)
    assert "1024 frames deep" in runner.error("report", CpuTrace().sampled_step(["f"] * 1025).save(runner.folder))
    assert len(folded(runner, CpuTrace().sampled_step(["f"] * 1024))) == 1
