"""A program to profile from start to end. Its last line of output is JSON: what it took, and when it ended."""

import argparse
import contextlib
import json
import random
import resource
import time

import torch

import architectures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seconds", type=float, help="In place of --steps; each step has 1 to 128 tokens")
    parser.add_argument("--compile", action="store_true", help="Run it compiled too")
    parser.add_argument("--trace", help="Use torch.profiler, make its table, and then save its trace here")
    args = parser.parse_args()

    model, inputs = architectures.load(args.model)
    profiler = torch.profiler.profile(record_shapes=True, with_stack=True) if args.trace else None
    steps = 0
    with profiler or contextlib.nullcontext(), torch.inference_mode():
        until = time.monotonic() + (args.seconds or 0)
        while time.monotonic() < until:
            model(input_ids=torch.ones(1, random.randint(1, 128), dtype=torch.long))
            steps += 1
        for each in [] if args.seconds else [model, torch.compile(model)] if args.compile else [model]:
            for _ in range(args.steps):
                each(**inputs)
        ended = time.time()
    if profiler:
        profiler.key_averages().table()
    facts = {"steps": steps, "table_s": time.time() - ended}
    facts["peak_bytes"] = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if profiler:
        profiler.export_chrome_trace(args.trace)
    print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main()
