"""A model with one layer that holds a third of its step, and that is slowed on request: planted.py MODEL SLOWDOWN."""

import sys
import time
from typing import Any

import torch
from torch import nn


class Heavy(nn.Module):  # type: ignore[misc]
    def __init__(self, rows: int, slowdown: float) -> None:
        super().__init__()
        self.operand, self.weight, self.slowdown = torch.randn(rows, 512), torch.randn(512, 512), slowdown

    def forward(self) -> None:
        start = time.perf_counter()
        self.operand @ self.weight
        until = start + (time.perf_counter() - start) * (1 + self.slowdown)
        while time.perf_counter() < until:
            pass


class Planted(nn.Module):  # type: ignore[misc]
    def __init__(self, body: Any, heavy: Heavy) -> None:
        super().__init__()
        self.body, self.heavy = body, heavy

    def forward(self, x: Any) -> None:
        self.body(x)
        self.heavy()


def body_of(name: str) -> tuple[Any, Any]:
    if name == "resnet18":
        import torchvision

        return torchvision.models.resnet18(), torch.randn(1, 3, 224, 224)
    if name == "transformer":
        block = nn.TransformerEncoderLayer(256, 4, 1024)
        return nn.TransformerEncoder(block, 6, enable_nested_tensor=False), torch.randn(128, 1, 256)
    return nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512), nn.GELU()), torch.randn(512, 512)


if __name__ == "__main__":
    body, x = body_of(sys.argv[1])
    model = Planted(body, Heavy(int(sys.argv[2]), float(sys.argv[3]))).eval()
    with torch.inference_mode():
        for _ in range(30):
            model(x)
