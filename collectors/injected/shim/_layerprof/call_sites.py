"""Recompiles Inductor's Python wrapper, with calls to the collector around each kernel and external call.

Those calls go to injected/torch/compiled.cpp. kernel_origins.py supplies the description of each call, and
site_layers.py its layers.
"""

from __future__ import annotations

import ast
import collections
import itertools
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import native

EXTERNAL = ("extern_kernels.", "torch.ops.", "aten.")
UNKNOWN: dict[str, Any] = {}

_serial = itertools.count()
# Maps each generated function to its own code and to layerprof's.
_instrumented: weakref.WeakKeyDictionary[Any, tuple[types.CodeType, types.CodeType]] = weakref.WeakKeyDictionary()


@dataclass
class Site:
    """A statement that calls a kernel, an external operator or another generated function."""

    call: int | None  # The position of its description among the calls, if it has one.
    arguments: Sequence[int] | None  # The positions of the function's arguments that it receives. None means all.
    strings: Sequence[str] = ()
    buffers: frozenset[str] = frozenset()  # The intermediate results that it reads or writes.
    kernel: str | None = None
    dtype: str = ""
    calls_function: bool = False
    follows_branch: bool = False  # A branch may be skipped or repeated, so no layer is known to be open at this site.


def _call_in(statement: ast.stmt) -> ast.Call | None:
    value = statement.value if isinstance(statement, (ast.Assign, ast.Expr)) else None
    return value if isinstance(value, ast.Call) else None


def _parse_at(statement: ast.stmt, source: str) -> list[ast.stmt]:
    """Parses `source` and gives it the line number of `statement`, so that tracebacks stay correct."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, statement)
    return tree.body


class Matcher:
    """Finds the description of each call. Repeated layers share a kernel, whose calls are matched by their order."""

    def __init__(self, tree: ast.Module, calls: list[dict[str, Any]]) -> None:
        calls = [call | {"position": position} for position, call in enumerate(calls)]
        self.by_kernel: dict[str, collections.deque[dict[str, Any]]] = collections.defaultdict(collections.deque)
        for call in calls:
            if call["kernel"]:
                self.by_kernel[call["kernel"]].append(call)
        self.externals = [call for call in calls if not call["kernel"]]
        self.places = {call["result"]: at for at, call in enumerate(self.externals)}
        self.names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self.next = 0
        self.functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        self.kernels = set(self.by_kernel)
        for node in tree.body:
            if (
                isinstance(node, ast.Assign)
                and (made := _call_in(node))
                and ast.unparse(made.func).startswith("async_compile.")
            ):
                self.kernels.add(ast.unparse(node.targets[0]))

    def match(self, statement: ast.stmt) -> dict[str, Any] | None:
        """Returns the description of the call in `statement`, or None if the statement is not a call site."""
        if not (call := _call_in(statement)):
            return None
        callee = ast.unparse(call.func)
        if (kernel := callee.removesuffix(".run")) in self.kernels:
            return self.by_kernel[kernel].popleft() if self.by_kernel[kernel] else {"kernel": kernel}
        if callee in self.functions or callee.startswith("self.partitions"):
            return {"calls_function": True}
        return self._match_external(statement, call) if callee.startswith(EXTERNAL) else None

    def _match_external(self, statement: ast.stmt, call: ast.Call) -> dict[str, Any]:
        """An external call is identified by the name of the buffer that receives its result."""
        results = [keyword.value for keyword in call.keywords if keyword.arg == "out"] or getattr(
            statement, "targets", []
        )
        at = next(
            (self.places.get(node.id) for each in results for node in ast.walk(each) if isinstance(node, ast.Name)),
            None,
        )
        # The result of an in-place call has no name in the code, so such a call is taken to be the next in order.
        if at is None and self.next < len(self.externals) and self.externals[self.next]["result"] not in self.names:
            at = self.next
        if at is None:
            return UNKNOWN
        self.next = at + 1
        return self.externals[at]


class Marker:
    """Marks the call sites of one function, and lists them."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.sites: list[Site] = []
        self.follows_branch = False
        self.positions: dict[str, int] = {}  # Maps the names of the function's arguments to their positions.
        self.bases: dict[str, str] = {}  # Maps the name of a view to the name of the tensor that it is a view of.

    def _follow_names(self, statement: ast.stmt) -> None:
        if not isinstance(statement, ast.Assign):
            return
        target, value = statement.targets[0], statement.value
        if isinstance(target, ast.Tuple) and ast.unparse(value) == "args":
            self.positions = {ast.unparse(name): position for position, name in enumerate(target.elts)}
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "reinterpret_tensor":
            value = value.args[0]
        base = value.value if isinstance(value, ast.Subscript) else value
        if isinstance(base, ast.Name):
            self.bases[ast.unparse(target)] = self.bases.get(base.id, base.id)

    def _add(self, statement: ast.stmt, call: dict[str, Any]) -> int:
        nodes = list(ast.walk(statement))
        names = {self.bases.get(node.id, node.id) for node in nodes if isinstance(node, ast.Name)}
        site = Site(
            call=call.get("position"),
            arguments=sorted(self.positions[name] for name in names if name in self.positions),
            strings=[node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)],
            buffers=frozenset(name for name in names if name.startswith("buf")),
            kernel=call.get("kernel"),
            dtype=call.get("dtype", ""),
            calls_function="calls_function" in call,
            follows_branch=self.follows_branch,
        )
        self.sites.append(site)
        self.follows_branch = False
        return len(self.sites) - 1

    def mark(self, block: list[ast.stmt]) -> list[ast.stmt]:
        marked: list[ast.stmt] = []
        allocations = 0  # The allocations directly before a call are for its results, so they belong to its site.
        for statement in block:
            for name in ("body", "orelse") if not isinstance(statement, ast.FunctionDef) else ():
                if inner := getattr(statement, name, None):
                    self.follows_branch = True
                    setattr(statement, name, self.mark(inner))
                    self.follows_branch = True
            if (call := self.matcher.match(statement)) is None:
                self._follow_names(statement)
                made = _call_in(statement)
                allocations = allocations + 1 if made and "empty" in ast.unparse(made.func) else 0
                marked.append(statement)
                continue
            site = f"_layerprof_run, {self._add(statement, call)}"
            marked[len(marked) - allocations : len(marked) - allocations] = _parse_at(
                statement, f"_layerprof_full = _layerprof.enter_site({site})"
            )
            allocations = 0
            if not call.get("kernel"):
                marked.append(statement)
                continue
            begin = f"""if _layerprof_full:
                try: _layerprof.begin_kernel({", ".join([site, *call.get("figures", ())])})
                except Exception: _layerprof.begin_kernel({site})"""
            marked += [
                *_parse_at(statement, begin),
                statement,
                *_parse_at(statement, "if _layerprof_full: _layerprof.end_kernel(_layerprof_run)"),
            ]
        return marked


def code_named(code: types.CodeType, name: str) -> types.CodeType:
    return next(each for each in code.co_consts if isinstance(each, types.CodeType) and each.co_name == name)


def instrument(call: Any, calls: list[dict[str, Any]], chooser_for: Callable[[list[Site]], object]) -> Any:
    """Returns the function to call in place of the wrapper's `call`. If this raises, the wrapper runs as before.

    `chooser_for` takes the sites of a generated function. Its result is called with that function's arguments at the
    start of each call, and returns the argument of native.enter_graph.
    """
    scope = call.__globals__
    tree = ast.parse(Path(scope["__file__"]).read_text(encoding="utf-8"))
    matcher = Matcher(tree, calls)
    changes = []
    for holder in tree.body:
        for function in holder.body if isinstance(holder, ast.ClassDef) else [holder]:
            if not isinstance(function, ast.FunctionDef) or function.name in ("benchmark_compiled_module", "get_args"):
                continue
            marker = Marker(matcher)
            body = marker.mark(function.body)
            if not marker.sites:
                continue
            name = f"_layerprof_choose{next(_serial)}"
            scope[name] = chooser_for(marker.sites)
            arguments = "args" if any(each.arg == "args" for each in function.args.args) else "()"
            enter, guard = _parse_at(
                function,
                f"_layerprof_run = _layerprof.enter_graph({name}({arguments}))\n"
                "try: pass\nfinally: _layerprof.leave_graph(_layerprof_run)",
            )
            vars(guard)["body"] = body
            function.body = [enter, guard]
            code = code_named(
                compile(ast.Module([function], []), scope["__file__"], "exec", dont_inherit=True), function.name
            )
            changes.append(
                (scope[function.name] if holder is function else vars(scope[vars(holder)["name"]])[function.name], code)
            )
    if any(matcher.by_kernel.values()):
        raise LookupError("a kernel's call was not found in the generated code")
    scope["_layerprof"] = native
    for original, code in changes:
        # Older versions of torch share one Python module among all models whose code is the same.
        changed = original
        if original is call:
            changed = call = types.FunctionType(original.__code__, scope, original.__name__)
        _instrumented[changed] = _instrumented.get(changed, (changed.__code__,))[0], code
        changed.__code__ = code
    return call


def use_instrumented_code(is_used: bool) -> None:
    """Switches the generated functions between layerprof's code and their own, as a recording starts and stops."""
    for function, (own, instrumented) in list(_instrumented.items()):
        function.__code__ = instrumented if is_used else own
