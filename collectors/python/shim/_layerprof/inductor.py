"""Follows torch.compile, and has the code that Inductor generates tell which modules each of its calls came from.

Only the copy in memory is changed, so the graph, the kernels and Inductor's caches are as without layerprof. What code
generation showed is kept in layerprof's cache, and a graph that lacks it is generated again, once.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from . import call_sites, kernel_origins, native

# These run PyTorch's own operators.
PLAIN_BACKENDS = ("eager", "aot_eager", "cudagraphs")


@dataclass
class Frame:
    """The Python frame that is being compiled."""

    namer: kernel_origins.Namer
    key: str = ""  # Inductor's own is the same for models that differ only in their names
    is_followed: bool | None = None


_current = threading.local()


def _frame() -> Frame:
    return getattr(_current, "frame", None) or Frame(kernel_origins.Namer({}, []))


def _wrap(owner: Any, name: str, replacement: Any) -> None:
    original = getattr(owner, name)
    method = functools.wraps(original)(lambda *arguments, **keywords: replacement(original, *arguments, **keywords))
    setattr(owner, name, staticmethod(method) if isinstance(vars(owner).get(name), staticmethod) else method)


def _give_up(error: Exception) -> None:
    _frame().is_followed = False
    native.note("compiled_code_unnamed", f"Some code of torch.compile's has no layers, flops or bytes: {error!r}.")


def _compile_frame(compile_graph: Any, output: Any, graph_module: Any, *rest: Any, **keywords: Any) -> Any:
    outer, frame = getattr(_current, "frame", None), _frame()
    try:
        nodes = list(graph_module.graph.nodes)
        namer = kernel_origins.Namer({"L": output.local_scope, "G": output.global_scope}, nodes)
        named = repr([namer.root, *((node.name, namer.modules_of(node)) for node in nodes)])
        frame = Frame(namer, hashlib.sha256(named.encode()).hexdigest()[:16])
    except Exception as error:
        _give_up(error)
    _current.frame = frame
    try:
        return compile_graph(output, graph_module, *rest, **keywords)
    finally:
        _current.frame = outer
        backend = str(getattr(output.compiler_fn, "compiler_name", getattr(output.compiler_fn, "__name__", "")))
        number = str(sys.modules["torch._guards"].CompileContext.current_compile_id()).rpartition("/")[0]
        is_opaque = not (frame.is_followed or backend.startswith(PLAIN_BACKENDS))
        native.frame_compiled(number, str(output.co_fields["co_name"]), is_opaque)


def _origins_file(code_key: str) -> Path:
    version = hashlib.sha256(Path(kernel_origins.__file__).read_bytes()).hexdigest()[:8]
    return Path(os.environ["LAYERPROF_CACHE"], "inductor", f"{code_key}-{_frame().key}-{version}.json")


def _follow(call: Any, origins: Any) -> Any:
    followed, frame = call_sites.instrument(call, origins), _frame()
    frame.is_followed = frame.is_followed is not False
    return followed


def _generate(compile_to_module: Any, lowering: Any, *rest: Any, **keywords: Any) -> Any:
    if lowering.cpp_wrapper or getattr(lowering, "fx_wrapper", False):
        return compile_to_module(lowering, *rest, **keywords)
    with kernel_origins.watching() as calls:
        module = compile_to_module(lowering, *rest, **keywords)
    try:
        origins = kernel_origins.describe(calls, _frame().namer)
        module.call = _follow(module.call, origins)
        file = _origins_file(module.key)
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(origins))  # a torn one fails to parse, and is made again
    except OSError:
        pass  # It is only generated again.
    except Exception as error:
        _give_up(error)
    return module


def _look_up(look_up: Any, *arguments: Any, **keywords: Any) -> Any:
    found = look_up(*arguments, **keywords)
    graph = found[0] if isinstance(found, tuple) else found
    if graph is None or sys.modules["torch._inductor.config"].cpp_wrapper:
        return found
    try:
        origins = json.loads(_origins_file(graph.cache_key).read_text())
        graph.current_callable = _follow(graph.current_callable, origins)
    except (OSError, ValueError):
        return (None, *found[1:]) if isinstance(found, tuple) else None
    except Exception as error:
        _give_up(error)
    return found


def follow_frames(output_graph: ModuleType) -> None:
    _wrap(output_graph.OutputGraph, "call_user_compiler", _compile_frame)


def follow_code(_compile_fx: ModuleType) -> None:
    from torch._inductor import codecache, graph, scheduler
    from torch._inductor.codegen import wrapper

    writer = getattr(wrapper, "PythonWrapperCodegen", None) or vars(wrapper)["WrapperCodeGen"]
    _wrap(scheduler.SchedulerNode, "mark_run", kernel_origins.see_node)
    _wrap(scheduler.Scheduler, "codegen_extern_call", kernel_origins.see_external_call)
    _wrap(writer, "generate_kernel_call", kernel_origins.see_kernel_call)
    _wrap(graph.GraphLowering, "compile_to_module", _generate)
    _wrap(codecache.FxGraphCache, "_lookup_graph", _look_up)
