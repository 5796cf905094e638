"""Watches Inductor generate code, and describes each call in it: the modules that it came from, and a kernel's work."""

from __future__ import annotations

import collections
import contextlib
import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

PRODUCTS = {"mm": 0, "bmm": 0, "_int_mm": 0, "_scaled_mm": 0, "addmm": 1, "baddbmm": 1}  # the left operand's place
MAY_MULTIPLY = re.compile(r"mm|conv(?!ert)|attention|linear|matmul")
REDUCES = re.compile(r"sum|mean|var|amax|amin|argmax|argmin|^max|^min|prod|any|softmax|pool")
MOVES = re.compile(r"clone|convert_element_type|copy")
PATH_STEP = re.compile(r"\.([^.\[\](),]+)|\['([^']*)'\]|\[(\d+)\]|, '([^']*)'\)")


class Module(NamedTuple):
    path: str
    type: str
    call: str  # tells apart the calls of one module


class Namer:
    """Turns Dynamo's sources, such as `getattr(L['self'].layers, '0')`, into paths from the graph's main variable."""

    def __init__(self, scopes: Mapping[str, Mapping[str, object]], nodes: Sequence[Any]) -> None:
        sources = (source for node in nodes for source, _ in (node.meta.get("nn_module_stack") or {}).values())
        variables = collections.Counter(self._split(source)[0] for source in sources)
        self.main = variables.most_common(1)[0][0] if variables else ("", "")
        held = scopes.get(self.main[0], {}).get(self.main[1])
        held = vars(held)["_modules"].get("_orig_mod", held) if isinstance(held, torch.nn.Module) else None
        self.root = type(held).__name__ if held is not None else ""
        # By identity where Dynamo tells it, since a slice of a list renumbers its items.
        self.paths = {str(id(each)): path for path, each in torch.nn.Module.named_modules(held)} if held is not None else {}

    @staticmethod
    def _split(source: str) -> tuple[tuple[str, str], str]:
        start = re.search(r"([LG])\['([^']*)'\]", source)
        return ((start[1], start[2]), source[start.end() :]) if start else (("", ""), f".{source}")

    def modules_of(self, node: Any) -> tuple[Module, ...]:
        modules = []
        for key, (source, kind) in (node.meta.get("nn_module_stack") or {}).items():
            identity, _, call = str(key).partition("@")
            variable, rest = self._split(source)
            steps = ["".join(groups) for groups in PATH_STEP.findall(rest)]
            if identity in self.paths:
                steps = self.paths[identity].split(".")
            elif variable[1] != "self" and not (variable == self.main and self.root):
                steps.insert(0, variable[1])
            if path := ".".join(step for step in steps if step not in ("", "_modules", "_orig_mod")):
                modules.append(Module(path, getattr(kind, "__name__", None) or str(kind).rpartition(".")[2], call))
        return tuple(modules)


@dataclass
class Call:
    lowering: Any
    nodes: list[Any]  # the scheduler's
    kernel: str | None = None  # an external call has none, unless it is the user's own kernel
    is_external: bool = False


@dataclass
class Watch:
    calls: list[Call] = field(default_factory=list)
    pending: list[Any] = field(default_factory=list)
    external: Call | None = None


_current = threading.local()


@contextlib.contextmanager
def watching() -> Iterator[list[Call]]:
    outer = getattr(_current, "watch", None)
    _current.watch = watch = Watch()
    try:
        yield watch.calls
    finally:
        _current.watch = outer


def _watch() -> Watch:
    return getattr(_current, "watch", None) or Watch()


def _lowering() -> Any:
    return torch._inductor.virtualized.V.graph


def see_node(mark_run: Any, node: Any, *rest: Any, **keywords: Any) -> Any:
    _watch().pending.append(node)
    return mark_run(node, *rest, **keywords)


def see_kernel_call(write: Any, writer: Any, *arguments: Any, **keywords: Any) -> Any:
    watch, name = _watch(), arguments[0] if arguments else keywords.get("kernel_name", keywords.get("name"))
    if watch.external:
        watch.external.kernel = str(name)
    else:
        watch.calls.append(Call(_lowering(), watch.pending, str(name)))
        watch.pending = []
    return write(writer, *arguments, **keywords)


def see_external_call(write: Any, scheduler: Any, node: Any, *rest: Any, **keywords: Any) -> Any:
    watch, kind = _watch(), type(node.node).__name__
    if kind != "MultiOutput":
        watch.calls.append(Call(_lowering(), [node], is_external=True))
    # The others write the code of subgraphs, whose calls are their own.
    watch.external = watch.calls[-1] if kind == "UserDefinedTritonKernel" else None
    try:
        return write(scheduler, node, *rest, **keywords)
    finally:
        watch.external = None


def _name(target: Any) -> str:
    return str(getattr(target, "__name__", target)).partition(".")[0]


def _origins(node: Any) -> list[Any]:
    return sorted(each for each in getattr(node.node, "origins", ()) if each.op == "call_function")


def _computed_in(node: Any, external: set[Any]) -> list[Any]:
    """A node's origins also name what was computed before an external call that it reads."""
    origins = _origins(node)
    reached = set(origins[-1:])
    for origin in reversed(origins):
        if origin in reached and origin not in external:
            reached.update(origin.all_input_nodes)
    computed = [origin for origin in origins if origin in reached]
    return [each for each in computed if not getattr(each.target, "is_view", _name(each.target) == "getitem")] or computed[-1:]


def _shape(node: Any) -> list[Any]:
    value = node.meta["val"]
    value = value[0] if isinstance(value, (tuple, list)) else value
    return [size if isinstance(size, int) else size.node.expr for size in getattr(value, "shape", ())]


def _flops(node: Any, is_external: bool) -> tuple[Any, Any]:
    """All of them, and those in contractions. Raises LookupError for a contraction that it does not know."""
    name, elements = _name(node.target), math.prod(_shape(node))
    if is_external:
        return 0, 0
    if name in PRODUCTS:
        products = 2 * elements * _shape(node.args[PRODUCTS[name]])[-1]
        return products + PRODUCTS[name] * elements, products
    if name == "convolution" and not node.args[6]:
        return (2 * elements * math.prod(_shape(node.args[1])[1:]),) * 2
    if MAY_MULTIPLY.search(name):
        raise LookupError(name)
    if torch.Tag.pointwise in getattr(node.target, "tags", ()):
        # A small product is taken apart into a multiplication and, unless it has one term, a sum.
        is_product = name == "mul" and _name(node.meta.get("original_aten")) in (*PRODUCTS, "mv", "addmv", "dot")
        is_product = is_product and all(isinstance(operand, torch.fx.Node) for operand in node.args)
        return (0 if MOVES.search(name) else elements), (2 * elements if is_product else 0)
    return (math.prod(_shape(node.args[0])) if REDUCES.search(name) else 0), 0


def _bytes(call: Call) -> tuple[Any, Any]:
    import sympy

    graph = call.lowering
    written = {each.name for node in call.nodes for each in node.read_writes.writes}

    def total(accesses: Sequence[Any]) -> Any:
        elements: dict[str, Any] = collections.defaultdict(int)
        for each in accesses:
            # A gather reads the rows that it takes.
            elements[each.name] += math.prod(each.size) if hasattr(each, "size") and each.is_indirect() else each.get_numel()
        return sum(sympy.Min(count, graph.get_numel(name)) * graph.get_dtype(name).itemsize for name, count in elements.items())

    reads = [each for node in call.nodes for each in node.read_writes.reads if type(each).__name__ != "WeakDep"]
    writes = [each for node in call.nodes for each in node.read_writes.writes]
    return total([each for each in reads if each.name not in written]), total([each for each in writes if each.name not in graph.removed_buffers])


def _listed(names: Sequence[str], limit: int) -> str:
    names = list(dict.fromkeys(names))
    return " + ".join([*names[: limit - 1], f"{len(names) - limit + 1} more"] if len(names) > limit else names)


def _place(nodes: Sequence[Any], namer: Namer) -> list[Module]:
    """The modules that hold all of the nodes, and then one that stands for those that are fused."""
    stacks = [namer.modules_of(node) for node in nodes]
    if len({stack[-1].path if stack else "" for stack in stacks}) < 2:
        return list(stacks[0]) if stacks else []
    shared = []
    for level in zip(*stacks):
        if len({module.path for module in level}) > 1:
            break
        shared.append(level[0])
    prefix = f"{shared[-1].path}." if shared else ""
    own = [_name(node.meta.get("original_aten", node.target)).strip("_") for node in nodes]
    parts = [stack[-1] if len(stack) > len(shared) else Module(op, op, "") for stack, op in zip(stacks, own)]
    names, types = [part.path.removeprefix(prefix) for part in parts], [part.type for part in parts]
    return [*shared, Module(f"{prefix}{{{_listed(names, 8)}}}", f"fused {_listed(types, 4)}", str(id(nodes[0])))]


def describe(calls: Sequence[Call], namer: Namer) -> dict[str, Any]:
    """As JSON. A kernel's figures are Python, in which sizes may be variables."""
    from torch._inductor.codegen.wrapper import pexpr

    external = {origin for call in calls if call.is_external for origin in _origins(call.nodes[0])[-1:]}
    counted: set[Any] = set()
    described = []
    for call in calls:
        nodes = sorted({origin for node in call.nodes for origin in _computed_in(node, external)}, key=lambda each: each.name)
        nodes = sorted(nodes) if len({node.graph for node in nodes}) == 1 else nodes
        entry = {"kernel": call.kernel, "result": call.nodes[0].node.get_name() if call.is_external else None}
        entry["modules"] = _place(nodes, namer)
        with contextlib.suppress(LookupError, AttributeError, NotImplementedError):
            if not call.is_external:
                work = [_flops(node, node in external) for node in nodes if node not in counted]
                figures = sum(flops for flops, _ in work), sum(products for _, products in work), *_bytes(call)
                entry["figures"] = [pexpr(call.lowering.sizevars.simplify(each)) for each in figures]
                operand = next((node.all_input_nodes[-1] for node in nodes if _name(node.target) in (*PRODUCTS, "convolution")), nodes[-1])
                entry["dtype"] = str(getattr(operand.meta.get("val"), "dtype", "float32")).removeprefix("torch.")
        counted.update(nodes)
        described.append(entry)
    return {"root": namer.root, "calls": described}
