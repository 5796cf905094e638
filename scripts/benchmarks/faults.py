"""For each finding that can be had on a CPU, a model with that fault, and the same with its advice followed."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Case = tuple[Any, Any]  # a model and its input


class Calls(nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)


def products() -> Case:
    return nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4))), torch.randn(256, 1024)


def fusion(mended: bool) -> Case:
    def gelu(x: Any) -> Any:
        return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    return nn.Sequential(nn.Linear(32, 1024), nn.GELU() if mended else Calls(gelu)), torch.randn(1024, 32)


def float32(mended: bool) -> Case:
    model, x = products()
    return (model.bfloat16(), x.bfloat16()) if mended else (model, x)


def slow_backend(mended: bool) -> Case:
    model, x = nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1) for _ in range(3))), torch.randn(2, 32, 64, 64)
    return (model, x) if mended else (model.double(), x.double())


def freezing(mended: bool) -> Case:
    torch.compiler.reset()
    importlib.import_module("torch._inductor.config").freezing = mended  # type: ignore[attr-defined]
    model = nn.Sequential(nn.Conv2d(512, 512, 3, padding=1), nn.ReLU(), nn.Conv2d(512, 512, 3, padding=1))
    return nn.Sequential(torch.compile(model)), torch.randn(1, 512, 8, 8)


def copies(mended: bool) -> Case:
    cache = torch.randn(8193, 512)

    def append(x: Any) -> Any:
        if not mended:
            return torch.cat([cache[:-1], x])
        cache[-1:] = x
        return cache

    return nn.Sequential(Calls(append), nn.Linear(512, 1)), torch.randn(1, 512)


def too_many_threads(mended: bool) -> Case:
    torch.set_num_threads(len(os.sched_getaffinity(0)) * (1 if mended else 4))
    return products()


def unused_cores(mended: bool) -> Case:
    torch.set_num_threads(len(os.sched_getaffinity(0)) if mended else 1)
    return products()


FAULTS = {
    case.__name__: case for case in (fusion, float32, slow_backend, freezing, copies, too_many_threads, unused_cores)
}


def load(name: str) -> tuple[Any, dict[str, Any]]:
    """`name` is a finding's code, alone or with ":mended"."""
    code, _, mended = name.partition(":")
    model, x = FAULTS[code](bool(mended))
    return model.eval(), {"input": x}
