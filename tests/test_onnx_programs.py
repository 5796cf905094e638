"""`layerprof run` on unchanged programs that use ONNX Runtime."""

import json
import signal
import subprocess
import sys
import textwrap
from itertools import pairwise

import pytest

from onnx_models import LIBRARY, linear, node, save
from support import PROGRAMS, ROOT, Trace, calls, tensor

PEAKS = ["--peak-flops", "100G", "--peak-bandwidth", "10G"]
START = """\
import os, signal, threading
import numpy as np, onnxruntime as ort
feed = {"x": np.ones((4, 8), np.float32)}
def run(session, count):
    for _ in range(count): session.run(None, feed)
"""


def profile(runner, source, **options):
    linear(runner.folder)
    (runner.folder / "program.py").write_text(START + textwrap.dedent(source))
    return runner.profile(runner.folder / "program.py", flags=PEAKS, **options)


def test_each_session_is_a_model(runner):
    report = profile(
        runner,
        """
        first, second = ort.InferenceSession("net.onnx"), ort.InferenceSession(open("net.onnx", "rb").read())
        os.remove("net.onnx")
        run(first, 3)
        binding = second.io_binding()
        binding.bind_cpu_input("x", feed["x"])
        binding.bind_output("y")
        for _ in range(5): second.run_with_iobinding(binding)
        del second, binding
        assert first.end_profiling() == ""
        """,
    )
    assert {model["name"]: (calls(model), model["matmul_flops"]) for model in report["models"]} == {
        "net": (3, 1024),
        "InferenceSession": (5, 1024),
    }
    assert [(model["input_dtype"], model["input_shape"]) for model in report["models"]] == 2 * [("float32", [4, 8])]
    assert "Warning" not in runner.result.stderr


def test_a_long_run_on_many_threads_is_profiled_only_at_first(runner):
    report = profile(
        runner,
        """
        session = ort.InferenceSession("net.onnx")
        threads = [threading.Thread(target=run, args=(session, 2000)) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        """,
    )
    model = report.model()
    assert (calls(model), model["matmul_flops"]) == (8000, 1024)
    assert 7890 < model["unprofiled_steps"] < 7910


def test_the_programs_options_and_profile_keep_working(runner):
    report = profile(
        runner,
        """
        options = ort.SessionOptions()
        options.add_free_dimension_override_by_name("batch", 4)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "mine.data")
        options.intra_op_num_threads, options.optimized_model_filepath = 3, "mine.onnx"
        plain = ort.InferenceSession("net.onnx", options)
        assert plain.get_inputs()[0].shape == [4, 8] and os.path.exists("mine.onnx") and not options.enable_profiling
        assert not plain.get_session_options().enable_profiling
        options.enable_profiling, options.profile_file_prefix = True, "mine"
        session = ort.InferenceSession("net.onnx", options)
        run(session, 300)
        print(session.end_profiling())
        """,
    )
    events = json.loads((runner.folder / runner.result.stdout.strip()).read_text())
    assert sum(event["name"] == "model_run" for event in events) == calls(report.model()) == 300
    assert report.model()["threads"] == 3
    assert "already exists" not in runner.result.stderr
    theirs_us = [event["dur"] for event in events if event["cat"] == "Node"]
    spans = [json.loads(line) for line in runner("dump", runner.out).stdout.splitlines() if "time_ns" in line]
    ours_us = [
        (end["time_ns"] - begin["time_ns"]) / 1000 for begin, end in pairwise(spans) if begin.get("kind") == "op"
    ]
    # A node that ONNX Runtime's rounding puts over the edge of its run is cut there.
    assert ours_us == pytest.approx(theirs_us, abs=2)


@pytest.mark.parametrize(("runs", "flops"), [(3, None), (200, 1024)])
def test_a_killed_run_says_what_is_missing(runner, runs, flops):
    source = f'session = ort.InferenceSession("net.onnx"); run(session, {runs}); os.kill(os.getpid(), signal.SIGKILL)'
    report = profile(runner, source, status=-signal.SIGKILL)
    assert (calls(report.model()), report.model()["matmul_flops"]) == (runs, flops)
    assert ("3 of its steps have their times" in report.note("session_nodes_lost")) == (flops is None)


def test_an_asynchronous_run_ends_the_profile_and_is_named(runner):
    report = profile(
        runner,
        """
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        session, done = ort.InferenceSession("net.onnx", options), threading.Event()
        run(session, 3)
        session.run_async(None, feed, lambda outputs, _data, _error: (print(outputs[0].shape), done.set()), None)
        done.wait()
        """,
    )
    assert (runner.result.stdout, calls(report.model()), report.model()["matmul_flops"]) == ("(4, 16)\n", 3, 1024)
    assert report.note("session_async")


def test_nodes_that_run_in_parallel_are_all_counted(runner):
    branches = [node("MatMul", ["x", f"w{at}"], [f"y{at}"], f"/fc{at}/MatMul") for at in range(4)]
    weights = {f"w{at}": (8, 16) for at in range(4)}
    save(runner.folder, branches, {"x": [4, 8]}, weights, [f"y{at}" for at in range(4)], name="wide")
    report = profile(
        runner,
        """
        options = ort.SessionOptions()
        options.execution_mode, options.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 2
        run(ort.InferenceSession("wide.onnx", options), 5)
        """,
    )
    assert (calls(report.model()), report.model()["matmul_flops"]) == (5, 4 * 1024)


def test_runs_that_never_got_their_nodes_have_unknown_flops(runner):
    report = runner.analyse(Trace().call("net", 5, type="InferenceSession"))
    assert report.model()["flops"] is None
    assert "layerprof was stopped" in report.note("session_nodes_lost")


def test_bare_steps_with_other_inputs_give_no_figure(runner):
    trace = Trace()
    for rows, bare in ((1, False), (1, False), (2000, True)):
        trace.call("net", rows, inputs=[tensor(1), tensor(rows, 8)], bare=bare)
    report = runner.analyse(trace)
    assert (report.model()["steps"], report.model()["unprofiled_duration_us"]) == (2, None)
    assert "other sizes" in report.note("steps_bare")


def test_errors_reach_the_program(runner):
    report = profile(
        runner,
        """
        session = ort.InferenceSession("net.onnx")
        for attempt in (lambda: ort.InferenceSession("missing.onnx"), lambda: session.run(None, {"x": np.ones(3)})):
            try: attempt()
            except Exception as error: print(type(error).__name__)
        run(session, 2)
        """,
    )
    assert runner.result.stdout.split() == ["NoSuchFile", "InvalidArgument"]
    assert (calls(report.model()), report.model()["matmul_flops"]) == (2, 1024)


def test_a_forked_worker(runner):
    report = profile(
        runner,
        """
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = ort.InferenceSession("net.onnx", options)
        run(session, 2)
        if os.fork() == 0:
            run(session, 150)
            os._exit(0)
        os.wait()
        run(session, 2)
        """,
    )
    assert sorted((calls(model), model["matmul_flops"]) for model in report["models"]) == [(4, 1024), (150, 1024)]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """As a program, and as a library beside it."""
    folder = tmp_path_factory.mktemp("client")
    (folder / "libonnxruntime.so.1").symlink_to(LIBRARY)
    includes = [f"-I{ROOT / name}" for name in ("include", "collectors")]
    subprocess.run(["c++", "-std=c++20", "-fPIC", "-c", *includes, PROGRAMS / "ort_client.cpp"], cwd=folder, check=True)
    for output in (["-o", "client"], ["-shared", "-o", "client.so"]):
        subprocess.run(["c++", "ort_client.o", LIBRARY, f"-Wl,-rpath,{folder}", *output], cwd=folder, check=True)
    return folder / "client"


@pytest.mark.parametrize("arguments", [[5], [300], [5, "mine"]])
def test_a_linked_program(runner, client, arguments):
    printed = runner("run", *PEAKS, "--", client, linear(runner.folder), *arguments).stdout
    report = runner.saved()
    assert (calls(report.model()), report.layers()["fc"]["matmul_flops"]) == (arguments[0], 1024)
    assert (runner.folder / printed.strip()).is_file() == ("mine" in arguments)
    assert report.model()["input_shape"] == [4, 8]


def test_a_library_that_is_loaded_privately(runner, client):
    program = f"import ctypes; ctypes.CDLL('{client}.so').serve(b'{linear(runner.folder)}', 3, None)"
    runner("run", *PEAKS, "--", sys.executable, "-c", program)
    assert runner.saved().model()["matmul_flops"] == 1024
    runner("run", "--no-preload", "--", sys.executable, "-c", program)
    assert runner.saved()["models"] == []


def test_a_sanitized_program_still_starts(runner):
    subprocess.run(
        ["cc", "-fsanitize=address", "-xc", "-"], input=b"int main(){return 7;}", cwd=runner.folder, check=True
    )
    runner("run", "--", "./a.out", status=7, env={"ASAN_OPTIONS": "detect_leaks=0"})
