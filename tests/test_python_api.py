"""layerprof.profile() and layerprof.load() work in a program that no launcher started."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

import onnx_models
from job_support import NET, NET_FLOPS, all_steps
from support import LAYERPROF, ROOT, SAMPLES, Report

# The package looks for the program beside itself first, which may be another build than the one under test.
USE_BUILD = f"import layerprof\nlayerprof._program.find_program = lambda: {LAYERPROF!r}\n"
SHOW = "import json\ndef show(value): print(json.dumps(value), flush=True)\n"


def run_python(runner, source, *arguments, launcher=(), env=None):
    """Returns the values that the program gave to show()."""
    command = [*launcher, sys.executable, runner.script(USE_BUILD + SHOW + source), *arguments]
    result = subprocess.run(
        command, cwd=runner.folder, env=os.environ | (env or {}), capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def as_report(value):
    return Report(json.dumps(value))


def test_each_block_has_only_its_own_steps(runner):
    source = """
net(x)
for steps in (1, 5, 3000):
    with layerprof.profile() as run:
        for _ in range(steps): net(x)
    net(x)
    show(run.report)
"""
    reports = list(map(as_report, run_python(runner, NET + source)))
    assert [(all_steps(each.model()), each.model()["matmul_flops"]) for each in reports] == [
        (steps, NET_FLOPS) for steps in (1, 5, 3000)
    ]
    assert [each.layers()["0"]["output_shape"] for each in reports] == [[4, 16]] * 3


def test_a_block_has_counters_and_stacks(runner, perf_event):
    source = """
net, x = nn.Linear(512, 512), torch.ones(512, 512)
with layerprof.profile("out", stacks=True) as run:
    for _ in range(50): net(x)
show(run.report)
"""
    model = as_report(*run_python(runner, source)).model()
    assert 0 < model["counters"]["task-clock"] <= 1010 * model["duration_us"]
    assert "Linear;aten::linear;" in (runner.folder / "out" / "cpu.folded").read_text()


def test_nothing_stays_patched_after_a_block_that_ends_or_raises(runner):
    source = """
import ctypes, onnxruntime, torch._dynamo, torch._inductor.compile_fx, transformers.generation.utils, types
def state():
    packages = ("torch", "onnxruntime", "transformers")
    modules = [module for name, module in sys.modules.items() if name.startswith(packages)]
    modules = [module for module in modules if type(module) is types.ModuleType]
    classes = [each for module in modules for each in vars(module).values() if type(each) is type]
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    call_slot = 50
    members = [(owner, *member) for owner in modules + classes for member in vars(owner).items()]
    return {
        **{(str(owner), name): id(value) for owner, name, value in members if callable(value)},
        **{each: get_slot(each, call_slot) for each in classes if issubclass(each, nn.Module)},
        "imports": (list(sys.meta_path), list(sys.path)),
        "environment": dict(os.environ),
        "threads and files": (os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")),
    }
def changes(): return [str(key) for key, value in state().items() if before.get(key, value) != value]
net(x)
before = state()
with layerprof.profile() as run:
    net(x)
    show(len(changes()) > 0)
show(changes())
try:
    with layerprof.profile() as run:
        net(x)
        raise KeyError("mine")
except KeyError as error:
    show([error.args, changes(), run.report["models"][0]["matmul_flops"]])
with torch.profiler.profile() as other:
    net(x)
show("aten::linear" in [event.name for event in other.events()])
"""
    assert run_python(runner, NET + source) == [True, [], [["mine"], [], NET_FLOPS], True]


def test_a_block_has_other_threads_annotations_and_models_that_it_builds(runner):
    source = """
import threading
with layerprof.profile() as run:
    thread = threading.Thread(target=net, args=(x,))
    thread.start(), thread.join()
    type("Late", (nn.Linear,), {})(8, 16)(x)
    with layerprof.layer("mine"): time.sleep(0.001)
show({model["name"]: model["matmul_flops"] for model in run.report["models"]})
"""
    assert run_python(runner, NET + source) == [{"Sequential": NET_FLOPS, "Late": NET_FLOPS, "mine": None}]


def test_a_block_inside_a_forward_has_the_calls_that_it_holds(runner):
    source = """
class Outer(nn.Module):
    def forward(self, x):
        with layerprof.profile() as run: net(x)
        show([(model["name"], model["matmul_flops"]) for model in run.report["models"]])
Outer()(x)
"""
    assert run_python(runner, NET + source) == [[["Sequential", NET_FLOPS]]]


def test_compiled_code_is_not_compiled_again(runner):
    source = """
from torch._dynamo.utils import counters
compiled = torch.compile(net)
for _ in range(3):
    with layerprof.profile() as run:
        for _ in range(3): compiled(x)
    compiled(x)
    show([run.report["models"][0]["matmul_flops"], counters["stats"]["unique_graphs"]])
"""
    assert run_python(runner, NET + source) == [[NET_FLOPS, 1]] * 3


def test_onnx_runtime_has_nodes_for_a_session_that_the_block_creates(runner):
    source = """
import numpy, onnxruntime
inputs = {"x": numpy.ones((4, 8), "float32")}
with layerprof.profile() as first:
    session = onnxruntime.InferenceSession(sys.argv[1])
    for _ in range(3): session.run(None, inputs)
with layerprof.profile() as second:
    for _ in range(3): session.run(None, inputs)
show(first.report), show(second.report)
"""
    first, second = map(as_report, run_python(runner, source, onnx_models.linear(runner.folder)))
    assert (first.model()["matmul_flops"], all_steps(first.model())) == (NET_FLOPS, 3)
    assert all_steps(second.model()) == 3
    assert second.note("steps_bare")
    assert not list(runner.folder.glob("*.json"))


def test_a_block_has_the_kernels_of_a_gpu(stand_in):
    source = """
from stand_in import *
use()
launch("before", 900)
for us in (100, 200):
    with layerprof.profile() as run:
        for _ in range(3):
            with kernel_for_each_operator(us): net(x)
        synchronize()
    launch("after", 900), synchronize()
    show([round(run.report["models"][0]["gpu_duration_us"], 3), run.report["totals"]["kernels"]])
"""
    assert run_python(stand_in.runner, NET + source, env=stand_in.environment()) == [[200, 6], [400, 6]]
    assert not (stand_in.runner.folder / "violations").exists()


@pytest.mark.parametrize("flags", [["--paused"], []])
def test_a_block_under_the_launcher_is_a_window_of_that_run(runner, flags):
    source = """
for steps in (2, 3):
    net(x)
    with layerprof.profile() as run:
        for _ in range(steps): net(x)
    show(run.report)
"""
    reports = map(as_report, run_python(runner, NET + source, launcher=[LAYERPROF, "run", *flags, "--"]))
    assert [(all_steps(each.model()), each.model()["matmul_flops"]) for each in reports] == [
        (2, NET_FLOPS),
        (3, NET_FLOPS),
    ]
    assert list(map(all_steps, runner.saved()["models"])) == ([] if flags else [7])


def test_mistakes_raise_errors_that_name_them(runner):
    source = """
import signal
def error_of(action):
    try: action()
    except (layerprof.Error, ImportError, TypeError) as error: show(str(error))
def block(**options):
    with layerprof.profile(**options): show("ran")
with layerprof.profile() as run:
    net(x)
    error_of(lambda: run.report)
    error_of(block)
error_of(lambda: block(duration=1))
handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
error_of(lambda: block(detail="most"))
signal.signal(signal.SIGCHLD, handler)
error_of(lambda: run.table("layer"))
error_of(lambda: layerprof.load("missing"))
sys.modules["pandas"] = None
error_of(run.table)
show(run.rows()[0]["layer_name"])
"""
    expected = [
        "not ended yet",
        "recorded already",
        "duration",
        "most",
        "layers",
        "missing",
        "needs pandas",
        "Sequential",
    ]
    shown = run_python(runner, NET + source)
    assert [part in text for part, text in zip(expected, shown, strict=True)] == [True] * 8, shown


def test_a_forked_child_has_no_hooks_and_can_profile_a_block_of_its_own(runner):
    source = """
def state(): return list(sys.meta_path), dict(vars(nn.Module))
before = state()
with layerprof.profile() as run:
    net(x)
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        assert state() == before
    net(x)
if not child:
    with layerprof.profile() as run:
        for _ in range(3): net(x)
show(run.report)
"""
    assert [all_steps(as_report(each).model()) for each in run_python(runner, NET + source)] == [3, 2]


def test_blocks_have_only_the_whole_steps_of_a_busy_thread(runner):
    source = """
import threading
class Slow(nn.Linear):
    def forward(self, x):
        time.sleep(0.001)
        return super().forward(x)
net, done = nn.Sequential(*(Slow(8, 8) for _ in range(12))).requires_grad_(False), threading.Event()
def serve():
    while not done.is_set(): net(torch.ones(4, 8))
thread = threading.Thread(target=serve)
thread.start()
for _ in range(4):
    with layerprof.profile() as run: time.sleep(0.5)
    show([(model["name"], model["matmul_flops"]) for model in run.report["models"]])
done.set()
"""
    assert run_python(runner, source) == [[["Sequential", 12 * 2 * 4 * 8 * 8]]] * 4


def test_blocks_do_not_use_up_the_address_space(runner):
    source = """
for _ in range(4):
    with layerprof.profile(): net(x)
ranges = [line.split()[0].split("-") for line in open("/proc/self/maps") if "memfd:layerprof" in line]
show(sum(int(end, 16) - int(begin, 16) for begin, end in ranges))
"""
    (mapped_bytes,) = run_python(runner, NET + source)
    assert 64 << 20 < mapped_bytes < 68 << 20  # Only the last block's buffers are still whole.


def test_results_outlive_their_block_or_say_that_they_were_replaced(runner):
    source = """
with layerprof.profile() as run: net(x)
loaded = layerprof.load(run.path)
del run
show(loaded.rows()[0]["layer_name"])
with layerprof.profile("out") as first: net(x)
with layerprof.profile("out") as second: net[0](x)
show(second.rows()[0]["layer_type"])
try: first.rows()
except layerprof.Error as error: show("replaced" in str(error))
"""
    assert run_python(runner, NET + source) == ["Sequential", "Linear", True]


def test_load_gives_the_report_and_every_table_of_the_command_line(runner, monkeypatch):
    import layerprof

    monkeypatch.setattr(layerprof._program, "find_program", lambda: LAYERPROF)
    report = runner.profile(NET + "for _ in range(5): net(x)")
    run = layerprof.load(runner.out)
    assert run.report == report
    layers = run.table("layers").set_index("layer_name")
    assert layers.loc["0", "layer_flops"] == report.layers()["0"]["flops"]
    assert layers["layer_duration (us)"].sum() == pytest.approx(report.model()["duration_us"], abs=0.02)
    for name in ("models", "ops", "types"):
        header, *rows = runner("report", runner.out, "--table", name, "--format", "csv").stdout.splitlines()
        assert (list(run.table(name).columns), len(run.table(name))) == (header.split(","), len(rows))
    trace = SAMPLES / "kineto.json"
    assert layerprof.load(trace).report == runner.read(trace)


def test_a_real_jupyter_kernel_shows_the_page(runner, browser, monkeypatch):
    for variable in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(runner.folder))
    manager, client = start_new_kernel(cwd=runner.folder, startup_timeout=120)

    def result_of(cell):
        messages = []
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=300)
        assert reply["content"]["status"] == "ok", reply
        return next((each["content"]["data"] for each in messages if each["msg_type"] == "execute_result"), None)

    try:
        result_of(USE_BUILD + "import torch\nfrom torch import nn" + NET)
        for _ in range(2):
            shown = result_of("with layerprof.profile() as run:\n    for _ in range(5): net(x)\nrun")
        assert "<table" in result_of("run.table('layers')")["text/html"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert shown["text/plain"].startswith("<layerprof.Run: Sequential ")
    tab, errors = browser.new_page(), []
    tab.on("pageerror", errors.append)
    (runner.folder / "notebook.html").write_text(shown["text/html"])
    tab.goto((runner.folder / "notebook.html").as_uri())
    page = tab.frame_locator("iframe")
    page.get_by_role("link", name="Tables").click()
    tab.wait_for_timeout(200)
    assert tab.frames[1].url.startswith("about:srcdoc#")
    assert "Linear" in page.locator("body").inner_text()
    assert errors == []


def test_the_package_finds_the_program_of_its_checkout():
    if Path(LAYERPROF) != ROOT / "build" / "bin" / "layerprof":
        pytest.skip("another build is under test")
    source = "import layerprof; print(layerprof._program.find_program())"
    assert subprocess.check_output([sys.executable, "-c", source], env={"PATH": ""}, text=True).strip() == LAYERPROF
