"""Small models, each of a class of its own, that profilers are known to misname or miscount."""

import contextlib
import copy
import pickle
import threading
import time
import weakref

import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.profiler import record_function

x = torch.ones(1, 8)


class Holder(nn.Module):
    def __init__(self, fc=None):
        super().__init__()
        self.fc = fc or nn.Linear(8, 8)

    def forward(self, x):
        return self.fc(x)


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        fc = nn.Linear(8, 8, bias=False)
        self.parents = nn.ModuleDict({name: Holder(fc) for name in "abc"})

    def forward(self, x):
        return [parent(x) for parent in self.parents.values()]


class Functional(Holder):
    def forward(self, x):
        return nn.Softmax(-1)(torch.relu(self.fc(self.fc(x))))


class Raising(Holder):
    def forward(self, x):
        with contextlib.suppress(RuntimeError):
            self.fc(x[:, :3])
        return self.fc(x)


class Direct(Holder):
    def forward(self, x):
        y = self.fc(x * 2)
        time.sleep(0.02)
        return y + 1


class DirectRaising(Holder):
    def forward(self, x, fail):
        y = [self.fc(x @ torch.eye(8)) for _ in range(1)]
        if fail:
            raise ValueError
        return y


class Pipeline(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList([Holder(), Holder()])

    def run(self, x):
        big = torch.ones(4)
        alive = weakref.ref(big)
        (y,) = [self.parts[0](x) for _ in range(1) if big is not None]
        big = None
        assert alive() is None, "the profiler kept a local variable alive"
        variables = locals()
        del variables["self"]
        y = self.parts[1](y)
        assert "self" not in variables, "the profiler changed what locals() gave"
        return y


class Uncooperative(Holder):
    def __init_subclass__(cls):
        pass


class Hidden(Uncooperative):
    pass


class Outer(Holder):
    pass


class Generating(Holder):
    def forward(self, x):
        yield self.fc(x)


class Ranges(Holder):
    def forward(self, x):
        with record_function("mix"):
            return self.fc(x) + 1


class Nested(Holder):
    def forward(self, batch):
        return self.fc(batch["images"][0])


class Threaded(Holder):
    pass


class Cast(Holder):
    pass


class Memory(Holder):
    def forward(self, x):
        torch.ones(1000)
        return self.fc(torch.ones(100, 8))


def repeat(count, function, *inputs):
    for _ in range(count):
        function(*inputs)


with torch.no_grad():
    repeat(3, Direct().forward, x)
    model, errors = DirectRaising(), []
    for fail in (False, True, False, True, False):
        try:
            model.forward(x, fail)
        except ValueError as error:
            errors.append(error)
    for cls in (Shared, Functional, Raising, Memory):
        repeat(3, cls(), x)
    with contextlib.suppress(RuntimeError):
        Holder()(torch.ones(3))
    repeat(3, Pipeline().run, x)
    with FakeTensorMode(allow_non_fake_inputs=True):
        Outer(nn.Identity())(torch.ones(1, 8))
    Outer(Hidden())(x)
    list(Generating()(x))
    with record_function("whole loop"):
        repeat(3, Ranges(), x)
        for _ in range(2):
            with record_function("postprocess"):
                x + x
    repeat(2, Nested(), {"count": 1, "images": [torch.ones(5, 8)]})
    for _ in range(4):
        nn.Tanh()(x)
    with torch.autocast("cpu", torch.bfloat16):
        Cast()(torch.ones(64, 8))

threads = [threading.Thread(target=repeat, args=(10, Threaded(), torch.ones(rows, 8))) for rows in (2, 3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()

# The profiler leaves nothing in a module, and does not keep it alive.
model = nn.Sequential(nn.ReLU())
before = pickle.dumps(model)
model(x)
assert pickle.dumps(copy.deepcopy(model)) == pickle.dumps(copy.deepcopy(pickle.loads(before)))
alive = weakref.ref(model)
del model
assert alive() is None
