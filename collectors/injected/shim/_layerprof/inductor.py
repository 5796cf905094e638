"""Hooks torch.compile, so that the code that Inductor generates reports which modules each of its calls came from.

Only the copy of the code in memory is changed, so the graph, the kernels and Inductor's caches are the same as without
layerprof. A hit in Inductor's cache skips code generation, so the origins of the calls are stored in layerprof's own
cache. If they are missing there, a graph that is being compiled is generated again, once. A saved artifact is left as
it is, and its layers are found from its arguments.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from . import call_sites, compiled_frames, kernel_origins, native, origin_cache, patches, piece_calls
from .compiled_frames import Frame, Piece, noting_failure
from .module_paths import ModuleNamer
from .site_layers import SiteLayers
from .wrapping import wrap, wrap_if_present

# These backends run only PyTorch's own operators or Inductor's code, and layerprof can see both.
KNOWN_BACKENDS = ("eager", "aot_eager", "cudagraphs", "inductor")


def _compile_frame(compile_graph: Any, output: Any, graph_module: Any, *rest: Any, **keywords: Any) -> Any:
    frame = compiled_frames.current() if compiled_frames.current().awaits_graph else Frame()
    frame.awaits_graph = False
    with compiled_frames.holding(frame):
        with noting_failure():
            namer = ModuleNamer({"L": output.local_scope, "G": output.global_scope}, list(graph_module.graph.nodes))
            frame.namer, frame.whole = namer, Piece.of(graph_module, namer)
        compiled = compile_graph(output, graph_module, *rest, **keywords)
        piece_calls.follow(frame)
    backend = str(getattr(output.compiler_fn, "compiler_name", getattr(output.compiler_fn, "__name__", "")))
    hides_work = frame.hides_work or not (frame.is_followed or backend.startswith(KNOWN_BACKENDS))
    native.show_region(str(sys.modules["torch._guards"].CompileContext.current_compile_id()), hides_work)
    return compiled


def _piece_in(frame: Frame, graph_module: Any) -> Piece:
    """Returns the piece of the frame's graph that a backend gives to Inductor."""
    if not frame.namer:
        return Piece()
    piece = Piece.of(graph_module, frame.namer)
    if frame.pieces:
        return piece
    if frame.whole.modules <= piece.modules:
        return frame.whole
    frame.hides_work = True  # The backend has cut the graph without split_module, and the rest of the graph is unseen.
    return piece


def _compile_graph(compile_fx: Any, *arguments: Any, **keywords: Any) -> Any:
    frame, piece = compiled_frames.current(), Piece()
    if frame.in_inductor:  # compile_fx calls itself with rewritten graphs.
        return compile_fx(*arguments, **keywords)
    with noting_failure():
        piece = _piece_in(frame, arguments[0] if arguments else keywords.get("model_"))
    frame.in_inductor = piece
    frame.compiled_keys.add(piece.key)
    try:
        return compile_fx(*arguments, **keywords)
    finally:
        frame.in_inductor = None


def _follow(call: Any, origins: Any) -> Any:
    """`origins` is None if layerprof did not see the code being generated."""
    frame = compiled_frames.current()
    frame.is_followed = True
    calls, nodes = (origins["calls"], origins["nodes"]) if origins else ([], {})
    is_whole = frame.in_inductor in (None, frame.whole) and frame.whole.key in nodes
    piece = frame.whole if is_whole else None
    return call_sites.instrument(call, calls, lambda sites: SiteLayers(sites, nodes, piece).choose)


def _post_compile(post_compile: Any, graph: Any, *rest: Any, **keywords: Any) -> Any:
    """Instruments a graph that came from another process, or from a bundle such as aot_compile's."""
    scope = getattr(graph.current_callable, "__globals__", {})
    is_python_wrapper = getattr(graph.current_callable, "__name__", "") == "call"  # A C++ wrapper has another name.
    if is_python_wrapper and "_layerprof" not in scope:
        with noting_failure():
            graph.current_callable = _follow(graph.current_callable, origin_cache.origins_of(graph.current_callable))
    compiled_frames.current().hides_work |= "_layerprof" not in scope
    return post_compile(graph, *rest, **keywords)


def _generate(compile_to_module: Any, lowering: Any, *rest: Any, **keywords: Any) -> Any:
    frame = compiled_frames.current()
    if lowering.cpp_wrapper or getattr(lowering, "fx_wrapper", False):
        frame.hides_work = True
        return compile_to_module(lowering, *rest, **keywords)
    with kernel_origins.watching() as calls:
        module = compile_to_module(lowering, *rest, **keywords)
    with noting_failure():
        origins = kernel_origins.describe(calls, frame.namer, frame.in_inductor or frame.whole)
        module.call = _follow(module.call, origins)
        origin_cache.store_origins(module.call, origins)
    return module


def _generates_again(frame: Frame, origins: Any) -> bool:
    """Returns whether to simulate a cache miss. That is safe only in compile_fx: a saved artifact relies on a hit."""
    is_strict = getattr(sys.modules["torch._functorch.config"], "strict_autograd_cache", False)
    if not frame.namer or not frame.in_inductor or is_strict:
        return False
    return not origins or frame.in_inductor.key not in origins["nodes"]


def _look_up(look_up: Any, *arguments: Any, **keywords: Any) -> Any:
    """Instruments a graph from Inductor's cache. If its origins are unknown, this reports a miss where it can."""
    found, frame = look_up(*arguments, **keywords), compiled_frames.current()
    graph = found[0] if isinstance(found, tuple) else found
    config = sys.modules["torch._inductor.config"]
    if graph is None or config.cpp_wrapper or getattr(config, "fx_wrapper", False):
        frame.hides_work |= graph is not None
        return found
    with noting_failure():
        origins = origin_cache.origins_of(graph.current_callable)
        if _generates_again(frame, origins):
            return (None, *found[1:]) if isinstance(found, tuple) else None
        graph.current_callable = _follow(graph.current_callable, origins)
    return found


def follow_frames(output_graph: ModuleType) -> None:
    wrap(output_graph.OutputGraph, "call_user_compiler", _compile_frame)


def follow_code(compile_fx: ModuleType) -> None:
    from torch._inductor import codecache, graph, pattern_matcher, scheduler
    from torch._inductor.codegen import wrapper

    writer = getattr(wrapper, "PythonWrapperCodegen", None) or vars(wrapper)["WrapperCodeGen"]
    wrap(scheduler.SchedulerNode, "mark_run", kernel_origins.on_node)
    wrap(scheduler.Scheduler, "codegen_extern_call", kernel_origins.on_external_call)
    wrap(writer, "generate_kernel_call", kernel_origins.on_kernel_call)
    for entry in pattern_matcher.PatternEntry.__subclasses__():
        wrap(entry, "apply", kernel_origins.on_pattern)
    wrap(compile_fx, "compile_fx", _compile_graph)
    wrap(graph.GraphLowering, "compile_to_module", _generate)
    wrap(codecache.FxGraphCache, "_lookup_graph", _look_up)


def follow_loading(codecache: ModuleType) -> None:
    """This hook is separate because a program that only loads compiled code never imports the compiler."""
    wrap_if_present(codecache.CompiledFxGraph, "post_compile", _post_compile)
    call_sites.use_instrumented_code(True)
    patches.on_removal(lambda: call_sites.use_instrumented_code(False))
