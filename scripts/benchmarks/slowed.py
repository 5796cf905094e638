"""A model with one layer that holds a third of its step, and that is slowed on request."""

import argparse
import time
from typing import Any

import torch
from torch import nn

STEPS = 30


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


class Slowed(nn.Module):  # type: ignore[misc]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("body", choices=["resnet18", "transformer", "mlp"])
    parser.add_argument("rows", type=int, help="of the heavy layer's product, which set its share")
    parser.add_argument("slowdown", type=float, help="0.3 for 30%%")
    args = parser.parse_args()
    body, x = body_of(args.body)
    model = Slowed(body, Heavy(args.rows, args.slowdown)).eval()
    with torch.inference_mode():
        for _ in range(STEPS):
            model(x)


if __name__ == "__main__":
    main()
