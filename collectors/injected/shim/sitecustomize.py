"""Starts layerprof in each Python that has this folder on PYTHONPATH, then runs the user's own sitecustomize.

Every Python that the program starts reads this file, however old it is, so the syntax must suit all versions.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
try:
    # The extension uses CPython's stable ABI, which free-threaded builds do not have.
    if sys.version_info[:2] >= (3, 9) and sys.implementation.name == "cpython" and "t" not in sys.abiflags:
        import _layerprof

        _layerprof.start_from_environment()
except ImportError:
    pass  # The program must continue. The report will say that no Python was seen.

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as _error:
    sys.modules[__name__] = _this
    if getattr(_error, "name", __name__) != __name__:
        raise
