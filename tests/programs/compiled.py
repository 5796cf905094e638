"""Runs models eagerly and compiled. Prints what must be the same without the profiler."""

import hashlib
import sys
import traceback

import torch
from torch import nn
from torch._inductor.graph import GraphLowering

torch.manual_seed(0)
torch.set_grad_enabled(False)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.act = nn.Linear(32, 32), nn.LayerNorm(32), nn.ReLU()

    def forward(self, x):
        return self.act(self.norm(self.fc(x)) + x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block(), Block()])

    def forward(self, x):
        for block in self.blocks[1:]:
            x = block(x)
        return x


class Eager(Net):
    pass


class Renamed(nn.Module):
    """Its generated code is that of Net."""

    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()

    def forward(self, x):
        return self.second(self.first(x))


class Regional(nn.Sequential):
    pass


class Dynamic(Block):
    def forward(self, x):
        return super().forward(x)


def digest(text):
    return hashlib.sha256(text).hexdigest()


GraphLowering.save_output_code = staticmethod(
    lambda code: print("code", digest(code[code.index("def call") :].encode()))
)
inner, last = Block(), nn.Tanh()


@torch.compile
def function(x):
    return last(inner(x))


regional = Regional(Block(), Block())
for each in regional:
    each.compile()
x = torch.randn(16, 32)
for model in (Eager(), torch.compile(Net()), torch.compile(Renamed()), regional, function):
    for _ in range(5):
        y = model(x)
    print("output", digest(y.numpy().tobytes()))

dynamic = torch.compile(Dynamic())
for rows in (16, 16, 16, 24, 24, 24, 40, 40, 40):
    dynamic(torch.ones(rows, 32))

lookup = torch.compile(lambda table, at: table[at] + 1)
try:
    lookup(x, torch.tensor([99, 98]))
except (RuntimeError, IndexError) as error:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    print("error", frame.name, frame.line)
print("generated", torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"], "graphs", file=sys.stderr)
