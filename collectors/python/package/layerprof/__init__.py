"""Profiles the layers of a model from Python.

with layerprof.profile() as run:
    model(x)
run.table("layers")

layerprof.load() opens saved results, and layerprof.layer() marks the layers of your own engine.
"""

from ._annotations import layer, set_threads
from ._block import profile
from ._program import Error
from ._run import Run, load

__all__ = ["Error", "Run", "layer", "load", "profile", "set_threads"]
