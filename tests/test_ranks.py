"""Jobs of several processes, under one launcher or one each."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import LAYERPROF, PROGRAMS, ROOT, Trace, calls, tensor

RANKS = PROGRAMS / "ranks.py"
SCOPED = """
import layerprof, sys
for _ in range(int(sys.argv[1])):
    with layerprof.layer("net"): pass
print(flush=True), sys.stdin.read()
"""


def check_straggler(runner):
    report = runner.saved()
    model, layers = report.model("Sequential"), report.layers("Sequential")
    lazy = report.model("Lazy")
    assert (lazy["ranks"]["straggler"], lazy["matmul_flops"]) == (1, 128)
    assert [layer["name"] for layer in lazy["layers"]] == ["Lazy", "all_reduce"]
    assert lazy["ranks"]["all"][0]["collective_us"] > 10_000
    assert (model["rank"], model["ranks"]["straggler"], model["matmul_flops"]) == (1, 1, 128)
    waiter, straggler = model["ranks"]["all"]
    assert (waiter["steps"], straggler["steps"]) == (29, 29)
    assert waiter["compute_us"] < 10_000 < waiter["collective_us"]
    assert straggler["compute_us"] > 20_000
    assert waiter["collective_between_steps_us"] > 0
    assert (layers["0"]["skew"]["slowest_rank"], layers["1.allreduce"]["skew"]["slowest_rank"]) == (1, 0)
    assert (layers["1.allreduce"]["type"], layers["1.allreduce"]["calls"]) == ("collective", 1)
    assert "rank 1 of 2, the straggler" in (runner.out / "report.md").read_text()
    assert runner.read(runner.out) == report
    assert runner.read(runner.out, "--rank", 0).model("Sequential")["duration_us"] == waiter["duration_us"]


def test_torchrun(runner):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    runner("run", "--", *torchrun, RANKS, runner.folder / "store", env={"GLOO_SOCKET_IFNAME": "lo"})
    check_straggler(runner)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_a_launcher_for_each_rank_of_mpirun(runner):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    command = [*mpirun, LAYERPROF, "run", "--", sys.executable, RANKS, runner.folder / "store"]
    result = subprocess.run(
        command,
        cwd=runner.folder,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stderr.count("Report: ") == 1
    check_straggler(runner)
    assert "--rank" in runner.error("dump", runner.out)
    assert '"rank":1' in runner("dump", runner.out, "--rank", 1).stdout


def launch(runner, steps, *flags, **variables):
    """Returns when its steps are recorded. It ends when its stdin is closed."""
    variables["PYTHONPATH"] = ROOT / "collectors" / "python" / "package"
    run = subprocess.Popen(
        [LAYERPROF, "run", *flags, "--", sys.executable, "-c", SCOPED, str(steps)],
        cwd=runner.folder,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    run.stdout.readline()
    return run


def srun(runner, step, rank, steps):
    return launch(runner, steps, SLURM_JOB_ID=7, SLURM_STEP_ID=step, SLURM_PROCID=rank, SLURM_STEP_NUM_TASKS=2)


def steps_by_rank(runner):
    return {row["rank"]: row["steps"] + 1 for row in runner.saved().model()["ranks"]["all"]}


def test_the_ranks_of_one_job_are_one_run_and_the_next_replaces_it(runner):
    first = srun(runner, 0, 0, 3)
    for other in (launch(runner, 1), srun(runner, 1, 1, 1)):
        assert "another layerprof run" in other.communicate()[1]
    assert "Report" not in srun(runner, 0, 1, 4).communicate()[1]
    assert "Report" in first.communicate()[1]
    assert steps_by_rank(runner) == {0: 3, 1: 4}

    srun(runner, 1, 1, 5).communicate()
    assert calls(runner.saved().model()) == 5
    assert "Only 1 of the job's 2" in runner.saved().note("ranks_missing")
    for rank, steps in ((0, 6), (1, 7)):  # a rank may end before the next begins, and a job's number may come again
        srun(runner, 1, rank, steps).communicate()
    assert steps_by_rank(runner) == {0: 6, 1: 7}
    assert [note["code"] for note in runner.saved()["notes"] if note["code"] in ("other_run", "ranks_missing")] == []


def test_a_job_that_is_run_again_keeps_no_rank_of_the_last_time(runner):
    for run in [srun(runner, 0, rank, 3) for rank in range(2)]:
        run.communicate()
    srun(runner, 0, 0, 5).communicate()
    assert (calls(runner.saved().model()), runner.saved().model()["ranks"]) == (5, None)


def test_launchers_that_are_started_by_hand_share_a_name(runner):
    for steps in (3, 5):
        runs = [launch(runner, steps + rank, "--job", "mine", RANK=rank, WORLD_SIZE=2) for rank in range(2)]
        for run in runs:
            run.communicate()
        assert steps_by_rank(runner) == {0: steps, 1: steps + 1}


def job(times_us, shapes=(1, 1, 1)):
    trace = Trace()
    for rank, steps_us in enumerate(times_us):
        trace.add("thread", pid=rank + 1, tid=rank + 1).add("rank", rank=rank)
        for us in steps_us:
            with trace.span("Net", inputs=[tensor(shapes[rank], 8)]):
                trace.call("fc", us).call("allreduce", 400 - us, "range", type="collective")
    return trace


def test_skew_and_the_straggler(runner):
    trace = job([[100] * 5, [160] * 5, [110] * 5], shapes=(1, 2, 1))
    report = runner.analyse(trace)
    ranks = report.model()["ranks"]
    assert (ranks["straggler"], ranks["excess_us"]) == (1, 55)
    assert [(row["input_shape"][0], row["compute_us"], row["collective_us"]) for row in ranks["all"]] == [
        (1, 100, 300),
        (2, 160, 240),
        (1, 110, 290),
    ]
    assert report.layers()["fc"]["skew"] == {"min_us": 100, "median_us": 110, "max_us": 160, "slowest_rank": 1}
    assert "fc,fc,60.00,100.00,110.00,160.00,1" in runner.text(trace, "--table", "skew", "--format", "csv")
    (runner.folder / "saved.json").write_text(json.dumps(report))
    assert runner.read("saved.json").model()["ranks"] == ranks
    assert "--rank 5" in runner.error("report", trace.save(runner.folder), "--rank", 5)


@pytest.mark.parametrize("slowest_us", [[103] * 5, [100, 20, 300, 30, 250]])
def test_no_straggler_is_named_for_a_small_or_noisy_lead(runner, slowest_us):
    assert runner.analyse(job([[100] * 5, slowest_us])).model()["ranks"]["straggler"] is None
