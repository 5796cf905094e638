"""--format dot, as Graphviz reads it, and the data flow that it draws."""

import json
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

import onnx_models
from onnx_models import node
from support import HOSTILE_NAMES, SAMPLES, SVG, Trace, hostile_net

pytestmark = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def render(text, form):
    drawn = subprocess.run(["dot", f"-T{form}"], input=text, capture_output=True, text=True, check=True)
    assert drawn.stderr == ""
    return drawn.stdout


class Graph:
    def __init__(self, runner, *arguments):
        self.parts = json.loads(render(runner("report", *arguments, "--format", "dot").stdout, "json0"))
        names = {each["_gvid"]: each["label"].split("\\")[0] for each in self.parts["objects"]}
        self.edges = {(names[edge["tail"]], names[edge["head"]]) for edge in self.parts.get("edges", [])}
        self.clusters = {
            names[each["_gvid"]]: {names[inner] for inner in each["nodes"]}
            for each in self.parts["objects"]
            if "nodes" in each
        }
        self.is_flow = "Edges are data flow" in self.parts["label"]


def test_pytorch_edges_follow_tensors(runner):
    runner.profile("""
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.left, self.right, self.act = nn.Linear(8, 8), nn.Linear(8, 8), nn.ReLU(inplace=True)
            def forward(self, x):
                left, right = self.left(x), self.right(x)
                self.act(left)
                return left + right
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem, self.block, self.head = nn.Linear(8, 8), Block(), nn.Linear(8, 2)
                self.apart = nn.Embedding(4, 8)
            def forward(self, x, ids):
                return self.head(self.block(self.stem(x))), self.apart(ids)
        net, x, ids = Net(), torch.ones(4, 8), torch.zeros(4, dtype=torch.long)
        with torch.inference_mode():
            for _ in range(3):
                net(x, ids)
    """)
    graph = Graph(runner, runner.out)
    assert graph.is_flow
    assert graph.edges == {
        ("stem", "left"),
        ("stem", "right"),
        ("left", "act"),
        ("act", "block itself"),
        ("right", "block itself"),
        ("block itself", "head"),
    }
    assert graph.clusters == {"block": {"left", "right", "act", "block itself"}}
    shallow = Graph(runner, runner.out, "--depth", 1)
    assert (shallow.edges, shallow.clusters) == ({("stem", "block"), ("block", "head")}, {})
    assert Graph(runner, runner.out / "report.json").edges == graph.edges


def test_a_reused_address_makes_no_edge(runner):
    runner.profile("""
        net = nn.Sequential(*(layer for _ in range(20) for layer in (nn.Linear(8, 8), nn.LayerNorm(8))))
        with torch.inference_mode():
            net(torch.ones(2, 4, 8))
    """)
    assert Graph(runner, runner.out).edges == {(str(at), str(at + 1)) for at in range(39)}


@pytest.mark.parametrize(("operand", "found"), [("self.conv(x)", True), ("(self.conv(x), x)[1]", False)])
def test_only_a_batch_norm_that_reads_the_convolution_can_be_folded(runner, operand, found):
    report = runner.profile(f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.norm = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)

            def forward(self, x):
                return self.norm({operand})

        net, x = Net().eval(), torch.ones(1, 8, 256, 256)
        with torch.inference_mode():
            for _ in range(20):
                net(x)
    """)
    assert ("fold_batch_norm" in report.findings()) == found


def test_onnx_edges_are_those_of_the_model(runner):
    nodes = [
        node("Relu", ["x"], ["a"], "first"),
        node("Tanh", ["a"], ["b"], "left"),
        node("Sigmoid", ["a"], ["c"], "right"),
        node("Sub", ["b", "c"], ["y"], "join"),
    ]
    file = onnx_models.save(runner.folder, nodes, {"x": [4, 8]})
    runner("model", file, "--steps", 5, "--runtime", onnx_models.LIBRARY)
    graph = Graph(runner, runner.out)
    assert graph.is_flow
    assert graph.edges == {("first", "left"), ("first", "right"), ("left", "join"), ("right", "join")}


@pytest.mark.parametrize(
    ("files", "is_flow"),
    [
        (["tensorflow.json"], True),
        (["tensorrt.json", "tensorrt-layers.json"], True),
        (["onnxruntime.json", "net.onnx"], True),
        (["tensorrt.json"], False),
        (["xsp.md"], False),
    ],
)
def test_the_picture_says_what_its_edges_are(runner, files, is_flow):
    graph = Graph(runner, *(SAMPLES / name for name in files))
    assert graph.edges
    assert (graph.is_flow, "execution order" in graph.parts["label"]) == (is_flow, not is_flow)


def test_without_flow_edges_are_execution_order(runner):
    trace = Trace()
    with trace.span("net"):
        trace.call("a", 1)
        with trace.span("b"):
            trace.call("b.c", 100).call("b.d", 10)
    graph = Graph(runner, trace.save(runner.folder))
    assert graph.edges == {("a", "c"), ("c", "d")}
    nodes = [each for each in graph.parts["objects"] if "nodes" not in each]
    assert [each["label"][0] for each in sorted(nodes, key=lambda each: each["fillcolor"])] == ["c", "d", "a"]


def test_names_stay_text(runner):
    picture = ElementTree.fromstring(render(runner.text(hostile_net(), "--format", "dot"), "svg"))
    nodes = [group for group in picture.iter(SVG + "g") if group.get("class") == "node"]
    assert [each.find(SVG + "text").text for each in nodes] == [name.replace("\n", " ") for name in HOSTILE_NAMES]
