"""What must hold with every supported torch. Each takes a runner and the Python to profile."""

import json
import subprocess

from support import PROGRAMS, calls


def check_costs(runner, python):
    report = runner.profile(PROGRAMS / "costs.py", python=python)
    expected = json.loads(runner.result.stdout)
    assert len(expected) > 30
    assert {name: {key: report.model(name)[key] for key in figures} for name, figures in expected.items()} == expected
    assert [op["name"] for op in report.layers("fast_path")["function"]["ops"]] == [
        "aten::_transformer_encoder_layer_fwd"
    ]
    assert report.layers("qdynamic")["function"]["roof_dtype"] == "int8"


def check_capture_is_unchanged(runner, python):
    bare = subprocess.run([python, PROGRAMS / "capture.py"], capture_output=True, text=True, check=True)
    report = runner.profile(PROGRAMS / "capture.py", python=python)
    assert runner.result.stdout == bare.stdout
    assert bare.stdout.count("graph [") == 1
    assert calls(report.model("Eager")) == bare.stdout.count("\noutput ") >= 4
    assert {name: layer["calls"] for name, layer in report.layers("Eager").items()} == {
        "Eager": 1,
        "body": 1,
        "body.0": 1,
        "body.1": 1,
    }
    assert report.model("Eager")["matmul_flops"] == 256


def check_direct_forward(report):
    model = report.model("Direct")
    assert (calls(model), model["input_shape"]) == (3, [1, 8])
    root, fc = model["layers"]
    assert [op["name"] for op in root["ops"]] == ["aten::mul", "aten::add"]
    assert root["duration_us"] >= 20_000
    assert (fc["name"], fc["matmul_flops"]) == ("fc", 128)
    assert calls(report.model("DirectRaising")) == 3
    assert report.model("DirectRaising")["matmul_flops"] == 256
    assert report.model("DirectRaising")["input_shape"] == [1, 8]
    assert list(report.layers("Pipeline.parts.1")) == ["parts.1", "parts.1.fc"]
