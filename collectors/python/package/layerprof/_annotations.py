"""Marks the layers of your own engine. Unless layerprof is recording the process, these functions do nothing."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any


def _native() -> Any:
    return sys.modules.get("_layerprof.native")


def _describe(tensor: Any) -> tuple[str, tuple[int, ...]]:
    dtype = str(getattr(tensor, "dtype", "float32")).rpartition(".")[2]
    return dtype, tuple(getattr(tensor, "shape", tensor))


class layer:  # noqa: N801
    """A context manager that records the code inside it as a layer. Layers nest, and the outermost layer is a step.

    Each of `inputs` and `outputs` is an object with `shape` and `dtype`, or a plain shape, which means float32.

    The flops and bytes are the layer's own, and exclude those of the layers and operators inside it. A multiply-add
    counts as 2 flops, and `matmul_flops` is the part of `flops` that is in matrix products and convolutions. If both
    byte counts are 0, the sizes of the inputs and outputs are used.
    """

    def __init__(
        self,
        name: str,
        type: str = "",
        *,
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
        flops: float = 0,
        matmul_flops: float = 0,
        read_bytes: float = 0,
        write_bytes: float = 0,
    ) -> None:
        self._facts = name, type, inputs, outputs, flops, matmul_flops, read_bytes, write_bytes
        self._scopes: list[int] = []

    def __enter__(self) -> None:
        scope = 0
        if native := _native():
            name, kind, inputs, outputs, *figures = self._facts
            scope = native.begin_scope(name, kind, [*map(_describe, inputs)], [*map(_describe, outputs)], *figures)
        self._scopes.append(scope)

    def __exit__(self, *_exception: object) -> None:
        if scope := self._scopes.pop():
            _native().end_scope(scope)


def set_threads(threads: int) -> None:
    """Sets how many threads a layer may use, which determines the roofline's peaks.

    The default is PyTorch's thread count, or 1 without PyTorch.
    """
    if native := _native():
        native.set_threads(threads)
