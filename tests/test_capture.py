"""`layerprof capture` records a window of a job that `layerprof run` started."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import onnx_models
from job_support import NET, NET_FLOPS, SERVE, all_steps, start_job, wait_until
from support import LAYERPROF, Report


def python_job(runner, source, *arguments, **options):
    return start_job(runner, sys.executable, runner.script(SERVE + source), *arguments, **options)


def net_job(runner, **options):
    return python_job(runner, NET + "serve(lambda: net(x).tolist())", **options)


def job_report(runner):
    return Report((runner.folder / "job" / "report.json").read_text())


def files_of_job(runner):
    return set((runner.folder / "job").rglob("*"))


def start_capture(runner, duration, output="window"):
    command = [LAYERPROF, "capture", "job", "--duration", duration, "-o", output]
    return subprocess.Popen(command, cwd=runner.folder, stderr=subprocess.DEVNULL)


def test_each_window_of_a_paused_job_is_a_complete_report(runner):
    with net_job(runner):
        pass
    assert not job_report(runner)["models"]
    with net_job(runner) as job:
        for _ in range(3):
            report = job.window("capture", "job")
            assert list(report.layers())[:3] == ["Sequential", "0", "1"]
            assert (report.model()["matmul_flops"], report.layers()["0"]["output_shape"]) == (NET_FLOPS, [4, 16])
            assert 0 < all_steps(report.model()) <= 251  # The program pauses for 2 ms after each step.
        assert {"report.md", "report.html"} <= {path.name for path in (runner.folder / "window").iterdir()}
    assert not job_report(runner)["models"]
    shutil.rmtree(runner.folder / "job")
    assert runner.read("window")["models"] == report["models"]


def test_windows_leave_no_files_in_the_folder_of_a_paused_job(runner):
    with net_job(runner) as job:
        job.window("capture", "job")
        time.sleep(1)
        files = len(files_of_job(runner))
        for _ in range(3):
            job.window("capture", "job")
        wait_until(lambda: len(files_of_job(runner)) <= files)


def test_a_job_that_is_not_paused_keeps_its_own_report(runner):
    source = NET + "steps = []\nserve(lambda: steps.append(net(x)))\nopen('steps', 'w').write(str(len(steps)))"
    with python_job(runner, source, flags=()) as job:
        time.sleep(1)
        window = job.window("capture", "job").model()
    whole = job_report(runner).model()
    assert window["matmul_flops"] == whole["matmul_flops"] == NET_FLOPS
    assert 0 < all_steps(window) <= 251
    assert all_steps(whole) == int((runner.folder / "steps").read_text())


def test_a_window_after_the_jobs_own_duration_is_not_in_the_jobs_report(runner):
    source = NET + "net(x)\nprint('ready', flush=True)\ninput()\nserve(lambda: net(x[:2]).tolist())"
    with python_job(runner, source, flags=("--duration", "1ms")) as job:
        print(file=job.process.stdin, flush=True)
        assert job.process.stdout.readline() == "ready\n"
        assert job.window("capture", "job").model()["matmul_flops"] == NET_FLOPS / 2
    assert [2, 8] not in [model["input_shape"] for model in job_report(runner)["models"]]


def test_a_window_has_all_processes_and_threads(runner):
    source = """
import multiprocessing, threading
def model_named(name):
    model = type(name, (nn.Linear,), {})(8, 16).requires_grad_(False)
    return lambda: model(torch.ones(4, 8)).tolist()
def repeat(step):
    while True: step(), time.sleep(0.002)
def in_new_thread(step):
    thread = threading.Thread(target=step)
    thread.start(), thread.join()
multiprocessing.get_context("fork").Process(target=repeat, args=(model_named("Child"),), daemon=True).start()
request = model_named("Request")
serve(lambda: in_new_thread(request))
"""
    with python_job(runner, source) as job:
        for _ in range(2):
            report = job.window("capture", "job", duration="1s")
            assert {model["name"]: model["matmul_flops"] for model in report["models"]} == dict.fromkeys(
                ("Child", "Request"), NET_FLOPS
            )


def test_a_window_has_every_rank_that_has_a_launcher_of_its_own(runner):
    program = runner.script(SERVE + NET + "serve(lambda: net(x).tolist())")
    first, second = ({"RANK": rank, "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "a"} for rank in "01")
    with (
        start_job(runner, sys.executable, program, env=first),
        start_job(runner, sys.executable, program, env=second) as job,
    ):
        model = job.window("capture", "job", duration="1s").model()
    assert (model["matmul_flops"], [rank["rank"] for rank in model["ranks"]["all"]]) == (NET_FLOPS, [0, 1])


def test_a_window_has_counters_and_stacks(runner, perf_event):
    source = "net, x = nn.Linear(512, 512), torch.ones(512, 512)\nserve(lambda: net(x).shape)"
    with python_job(runner, source) as job:
        report = job.window("capture", "job", "--stacks", duration="1s")
    assert report.model()["counters"]["task-clock"] > 0
    assert "Linear;aten::linear;" in (runner.folder / "window" / "cpu.folded").read_text()


def test_a_window_that_begins_inside_a_step_has_no_part_of_that_step(runner):
    source = """
class Slow(nn.Linear):
    def forward(self, x):
        time.sleep(0.02)
        return super().forward(x)
net = nn.Sequential(*(Slow(8, 8) for _ in range(5))).requires_grad_(False)
serve(lambda: net(torch.ones(4, 8)).tolist(), 0)
"""
    with python_job(runner, source) as job:
        for _ in range(2):
            report = job.window("capture", "job", duration="1s")
            assert (report.model()["name"], report.model()["matmul_flops"]) == ("Sequential", 5 * 2 * 4 * 8 * 8)


def test_a_window_waits_for_a_long_step_that_is_the_programs_first(runner):
    source = """
class Slow(nn.Linear):
    def forward(self, x):
        time.sleep(2)
        return super().forward(x)
slow = Slow(8, 16).requires_grad_(False)
print("ready", flush=True)
input()
slow(torch.ones(4, 8))
sys.stdin.read()
"""
    with python_job(runner, source) as job:
        capture = start_capture(runner, "10m")
        time.sleep(2)
        print(file=job.process.stdin, flush=True)
        time.sleep(1)
        capture.send_signal(signal.SIGINT)
        assert capture.wait() == 0
    assert runner.read("window").model()["matmul_flops"] == NET_FLOPS


def test_a_window_has_the_layers_of_a_compiled_model(runner):
    with python_job(runner, NET + "net = torch.compile(net)\nserve(lambda: net(x).tolist())") as job:
        assert job.window("capture", "job").model()["matmul_flops"] == NET_FLOPS


def test_a_window_has_the_phases_of_generate(runner):
    source = """
import transformers
sizes = dict(vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
config = transformers.LlamaConfig(**sizes)
model = transformers.LlamaForCausalLM(config).eval()
serve(lambda: model.generate(torch.ones(1, 9, dtype=int), min_new_tokens=4, max_new_tokens=4, pad_token_id=0).tolist())
"""
    with python_job(runner, source) as job:
        report = job.window("capture", "job", duration="1s")
    assert {model["phase"]: model["matmul_flops"] > 0 for model in report["models"]} == {
        "prefill": True,
        "decode": True,
    }


@pytest.mark.parametrize("flags", [["--paused"], []])
def test_a_window_of_onnx_runtime_has_flops_or_says_why_it_has_no_nodes(runner, flags):
    source = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
step = lambda: session.run(None, {"x": numpy.ones((4, 8), "float32")})[0].tolist()
for _ in range(1000): step()
serve(step)
"""
    with python_job(runner, source, onnx_models.linear(runner.folder), flags=flags) as job:
        report = job.window("capture", "job")
    assert report.model()["steps"] > 0
    assert "first runs" in report.note("steps_bare")


def test_a_window_has_the_kernels_of_a_gpu_and_of_a_graph_that_was_captured_while_paused(stand_in):
    source = """
import torch
use()
torch.set_grad_enabled(False)
model, x = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU()), torch.ones(4, 8)
def eager():
    with kernel_for_each_operator(): model(x)
replay = capture(eager)
def step():
    replay(), eager(), synchronize()
serve(step)
"""
    program = stand_in.script(SERVE + source)
    with start_job(stand_in.runner, sys.executable, program, env=stand_in.environment()) as job:
        for _ in range(2):
            report = job.window("capture", "job")
            for name in ("Sequential", "Sequential as a CUDA graph"):
                linear = report.layers(name)["0"]
                assert (linear["gpu_duration_us"], linear["matmul_flops"]) == (pytest.approx(20, abs=0.1), NET_FLOPS)
    assert not (stand_in.runner.folder / "violations").exists()


def test_a_killed_capture_ends_its_window_and_keeps_the_earlier_report(runner):
    with net_job(runner) as job:
        job.window("capture", "job")
        time.sleep(1)
        files = files_of_job(runner)
        capture = start_capture(runner, "10m")
        wait_until(lambda: files_of_job(runner) - files)
        capture.kill()
        capture.wait()
        assert Report((runner.folder / "window" / "report.json").read_text()).model()["matmul_flops"] == NET_FLOPS
        wait_until(lambda: len(files_of_job(runner)) <= len(files))
        assert job.window("capture", "job").model()["matmul_flops"] == NET_FLOPS


def test_a_short_window_inside_a_long_one_and_ctrl_c(runner):
    with net_job(runner) as job:
        capture = start_capture(runner, "10m", "long")
        time.sleep(1)
        short = job.window("capture", "job").model()
        time.sleep(1)
        capture.send_signal(signal.SIGINT)
        assert capture.wait() == 0
    long = runner.read("long").model()
    assert short["matmul_flops"] == long["matmul_flops"] == NET_FLOPS
    assert 0 < all_steps(short) < all_steps(long)


def test_a_job_that_ends_inside_the_window_is_reported(runner):
    with net_job(runner):
        files = files_of_job(runner)
        capture = start_capture(runner, "10m")
        wait_until(lambda: files_of_job(runner) - files)
        time.sleep(0.5)
    assert capture.wait(60) == 0
    assert runner.read("window").model()["matmul_flops"] == NET_FLOPS


def test_a_folder_without_a_running_job_is_refused(runner):
    assert "no job records there" in runner.error("capture", "job")
    runner("run", "--paused", "-o", "job", "--", "true")
    assert "the job has ended" in runner.error("capture", "job")
    assert not (runner.folder / "layerprof-capture").exists()


def test_the_jobs_own_folder_is_refused_as_the_output(runner):
    with net_job(runner) as job:
        assert "job" in runner.error("capture", "job", "-o", "job", "--duration", "100ms")
        assert job.window("capture", "job").model()["matmul_flops"] == NET_FLOPS


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_open_a_window():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        program = shutil.copy(LAYERPROF, folder)
        command = [LAYERPROF, "run", "--paused", "-o", "job", "--", "sh", "-c", "echo; cat"]
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
            job.stdout.readline()
            subprocess.run(["chmod", "-R", "a+rX", folder / "job"], check=True)
            result = subprocess.run([program, "capture", "job"], cwd=folder, user=65534, capture_output=True, text=True)
        assert (result.returncode, "own user" in result.stderr) == (2, True), result.stderr
