"""The cost model against torch's own flop counter, on real architectures."""

import pytest

import architectures
from support import ROOT

WORKER = ROOT / "scripts" / "benchmarks" / "worker.py"
KNOWN = {"resnet18": 3_628_146_688, "resnet50": 8_178_368_512, "bert": 22_348_431_360}


def reference(name):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # The counter gives 0 for fused attention on a CPU.
    torch.backends.mha.set_fastpath_enabled(False)
    model, inputs = architectures.load(name)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(**inputs)
    return type(model).__name__, counter.get_total_flops()


@pytest.mark.parametrize("name", architectures.WORKLOADS)
def test_matmul_flops_and_coverage(runner, name):
    root, flops = reference(name)
    model = runner.profile(WORKER, name, input="1\n").model(root)
    assert model["ops_without_formula"] == []
    assert model["matmul_flops"] == flops == KNOWN.get(name, flops)
    assert sum(layer["matmul_flops"] for layer in model["layers"]) == model["matmul_flops"]
