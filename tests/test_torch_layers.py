"""Names, steps and memory, from one real run of programs/layers.py."""

import re

import pytest

import torch_checks
from support import PROGRAMS, Report, calls


@pytest.fixture(scope="module")
def report(module_runner):
    return module_runner.profile(PROGRAMS / "layers.py")


def test_a_shared_module_is_a_row_under_each_parent(report):
    layers = report.layers("Shared")
    assert [layers[f"parents.{name}.fc"]["matmul_flops"] for name in "abc"] == [128] * 3
    assert report.model("Shared")["matmul_flops"] == 384
    assert layers["Shared"]["parameters"] == 64


def test_a_functional_call_belongs_to_the_layer_that_made_it(report):
    layers = report.layers("Functional")
    assert [op["name"] for op in layers["Functional"]["ops"]] == ["aten::relu"]
    assert (layers["fc"]["calls"], layers["fc"]["matmul_flops"]) == (2, 256)
    assert list(layers) == ["Functional", "fc", "Softmax"]


def test_spans_stay_balanced_after_an_exception(report):
    assert calls(report.model("Raising")) == 3
    assert [(layer["depth"], layer["calls"]) for layer in report.model("Raising")["layers"]] == [(0, 1), (1, 2)]
    assert "4 steps that raised" in report.note("failed_steps")


def test_forward_called_directly_is_a_whole_step(report):
    torch_checks.check_direct_forward(report)


def test_a_part_called_from_its_owners_method_keeps_its_path(report):
    assert list(report.layers("Pipeline.parts.1")) == ["parts.1", "parts.1.fc"]
    assert calls(report.model("Pipeline.parts.0")) == 3


def test_ranges_are_layers_inside_a_model_and_steps_outside(report):
    layers = report.model("Ranges")["layers"]
    assert [(row["name"], row["type"], row["flops"]) for row in layers] == [
        ("Ranges", "Ranges", 0),
        ("mix", "range", 8),
        ("fc", "Linear", 136),
    ]
    assert calls(report.model("postprocess")) == 2
    assert "whole loop" not in [model["name"] for model in report["models"]]


def test_a_class_that_hides_from_init_subclass_is_a_layer_and_a_fake_call_is_no_step(report):
    assert [layer["type"] for layer in report.model("Outer")["layers"]] == ["Outer", "Hidden", "Linear"]


def test_a_generator_is_not_timed_by_its_creation(report):
    assert [model["name"] for model in report["models"] if "Generating" in model["name"]] == ["Generating.fc"]
    assert report.note("deferred_forward")


def test_the_input_is_found_inside_containers(report):
    assert report.model("Nested")["input_shape"] == [5, 8]


def test_modules_made_for_each_call_are_one_model(report):
    assert calls(report.model("Tanh")) == 4


def test_threads_do_not_cross(report):
    models = [model for model in report["models"] if model["name"] == "Threaded"]
    assert sorted((calls(model), model["matmul_flops"]) for model in models) == [(10, 256), (10, 384)]


def test_autocast_is_held_to_the_narrow_roof(report):
    fc = report.layers("Cast")["fc"]
    assert (fc["roof_dtype"], fc["ops"][0]["dtype"], fc["matmul_flops"]) == ("bfloat16", "bfloat16", 8192)


def test_memory(report):
    root, fc = report.model("Memory")["layers"]
    assert (root["allocated_bytes"], root["peak_bytes"]) == (4000 + 3200, 6400)
    assert (fc["allocated_bytes"], fc["peak_bytes"], fc["output_shape"]) == (3200, 6400, [100, 8])


def test_every_route_gives_the_same_report(report, module_runner):
    (module_runner.folder / "dump.jsonl").write_text(dump := module_runner("dump", module_runner.out).stdout)
    elsewhere = {"LAYERPROF_CACHE": "/dev/null/none"}
    assert Report(module_runner("report", module_runner.out, "--format", "json", env=elsewhere).stdout) == report
    assert Report(module_runner("report", "dump.jsonl", "--format", "json").stdout) == report
    without_pictures = re.sub(r"!\[.*\n\n", "", (module_runner.out / "report.md").read_text())
    assert module_runner("report", "-", input=dump).stdout == without_pictures


def test_step_picks_a_range_or_an_inner_layer(report, module_runner):
    loop = Report(module_runner("report", module_runner.out, "--format", "json", "--step", "whole loop").stdout)
    assert loop.layers()["Ranges"]["calls"] == 3
    inner = Report(module_runner("report", module_runner.out, "--format", "json", "--step", "parents.b").stdout)
    assert (inner.model()["name"], calls(inner.model())) == ("Shared.parents.b", 3)
    assert [inner.model()[key] for key in ("matmul_flops", "between_steps", "inputs_per_second")] == [128, None, None]
