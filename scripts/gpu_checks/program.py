"""The program that each tool watches. It runs a model as each line on stdin says, and answers with a line of JSON.

steps N [TOOL]   N steps, each waited for, under `torch` or `proton` if given; gives their seconds
graph            from now on a step is the replay of a CUDA graph
compile          from now on the model is compiled, with mode reduce-overhead
halve            from now on the tokens are half as many, which makes another model
    kernels N        gives torch.profiler's kernels of N steps, as [name, microseconds]
marked           one step between cudaProfilerStart and Stop, for Nsight Compute
"""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import workloads


@contextlib.contextmanager
def watched_by(tool: str) -> Iterator[None]:
    if tool == "torch":
        # Shapes and stacks are what it needs to tell flops and modules.
        with torch.profiler.profile(record_shapes=True, with_stack=True):
            yield
    elif tool == "proton":
        import triton.profiler as proton

        with tempfile.TemporaryDirectory() as folder:
            proton.start(f"{folder}/profile", context="python")
            yield
            proton.finalize()
    else:
        yield


def timed(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def kernels_of(step: Callable[[], object], count: int) -> list[tuple[str, float]]:
    with torch.profiler.profile() as profiler:
        for _ in range(count):
            timed(step)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    return [(event["name"], event["dur"]) for event in events if event.get("cat") == "kernel"]


def main() -> None:
    model, inputs = workloads.load(sys.argv[1])

    def eager() -> None:
        model(**inputs)

    step: Callable[[], object] = eager
    for line in sys.stdin:
        verb, *words = line.split()
        answer: object = None
        if verb == "steps":
            with watched_by(" ".join(words[1:])):
                answer = [timed(step) for _ in range(int(words[0]))]
        elif verb == "graph":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                eager()
            step = graph.replay
        elif verb == "compile":
            model = torch.compile(model, mode="reduce-overhead")
        elif verb == "halve":
            inputs = {name: value[:, : value.shape[1] // 2] for name, value in inputs.items()}
        elif verb == "kernels":
            answer = kernels_of(step, int(words[0]))
        else:
            torch.cuda.profiler.start()
            timed(step)
            torch.cuda.profiler.stop()
        print("answer", json.dumps(answer), flush=True)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
