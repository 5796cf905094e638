"""The overhead by the program's own timer in paired runs, beside its target and the overhead that a report states."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from harness import STEADY_HEAP, Worker, alternate, print_table, ratio_text
from serving import stated_overhead


class Case(NamedTuple):
    title: str
    target: str
    script: str
    arguments: Sequence[str]
    flags: Sequence[str]
    steps_in_round: int
    # The budget lowers the detail gradually, so these steps run before the timed rounds.
    first_steps: int


CASES = [
    Case("tiny-bert", "1.02×", "worker.py", ["tiny-bert"], [], 64, 2000),
    Case("Five small layers", "1.05×", "small_worker.py", [], [], 1024, 20_000),
    Case("The same, a new thread for each step", "1.10×", "small_worker.py", ["--thread-per-step"], [], 256, 10_000),
    Case("ResNet-50 with `--stacks`, first steps", "1.03×", "worker.py", ["resnet50"], ["--stacks"], 4, 3),
    Case("The same, after 100 steps", "1.03×", "worker.py", ["resnet50"], ["--stacks"], 4, 100),
]


def overhead(rounds: int) -> None:
    """A process can be some percent faster than its twin by luck, so each side has three."""
    copies = 3
    rows = []
    for case in CASES:
        workers = [
            Worker(case.arguments, flags is not None, flags or (), STEADY_HEAP, case.script)
            for flags in (None, case.flags, ["--paused"])
            for _ in range(copies)
        ]
        for worker in workers:
            worker.step(case.first_steps)
        by_round = list(zip(*alternate(workers, rounds, case.steps_in_round, statistics.mean), strict=True))
        plain, profiled, paused = (
            [statistics.median(times[first : first + copies]) for times in by_round]
            for first in range(0, len(workers), copies)
        )
        stated = ", ".join(stated_overhead(worker.model) for worker in workers[copies : 2 * copies])
        step = f"{statistics.median(plain) * 1e3:.3g} ms"
        rows.append(
            [case.title, step, case.target, ratio_text(profiled, plain, 3), stated, ratio_text(paused, plain, 3)]
        )
    print_table(["Model", "Step", "Target", "Recording", "Stated by three reports", "Paused"], rows)
