"""Captures a model in each way that PyTorch has, calling it eagerly after each. Prints what must not change."""

import hashlib
import traceback
import warnings

import torch
from torch import nn

warnings.simplefilter("ignore")
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.ReLU())

    def forward(self, x):
        return self.body(x) + 1


class Eager(Net):
    pass


def show(name, output):
    print("output", name, hashlib.sha256(output.detach().numpy().tobytes()).hexdigest())
    eager(x)


def print_graph(graph, _inputs):
    print("graph", [str(node.op) for node in graph.graph.nodes])
    return graph.forward


x = torch.randn(2, 8)
eager = Eager()
model = Net().eval()

traced = torch.fx.symbolic_trace(model)
print(traced.code)
show("fx", traced(x))
exported = torch.export.export(model, (x,))
print(exported.graph)
show("export", exported.module()(x))
if hasattr(torch.jit, "trace"):  # newer releases have no TorchScript
    scripted = torch.jit.trace(model, x)
    print(scripted.inlined_graph)
    show("jit.trace", scripted(x))
    show("jit.script", torch.jit.script(model)(x))
model.body[0].register_forward_hook(lambda module, inputs, output: output * 2)
show("dynamo", torch.compile(model, backend=print_graph, fullgraph=True)(x))

encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
with torch.no_grad(), torch.profiler.profile(profile_memory=True) as own:
    fused = encoder(torch.randn(1, 4, 8))
print([event.name for event in own.events()])
show("fast path", fused)


class Listener(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        print("called", function.__name__)
        return function(*args, **(kwargs or {}))


with Listener():
    Net()(x)
try:
    Net()(torch.ones(3))
except RuntimeError as error:
    print([frame.name for frame in traceback.extract_tb(error.__traceback__)])
