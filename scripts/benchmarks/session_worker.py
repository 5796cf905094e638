"""Like worker.py, for an ONNX file: reads a count, runs that many steps, and prints their times."""

import json
import sys
import time

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
feed = {
    each.name: np.ones(
        [size if isinstance(size, int) else (1, 128)[at] for at, size in enumerate(each.shape)],
        "int64" if "int" in each.type else "float32",
    )
    for each in session.get_inputs()
}
for line in sys.stdin:
    times = []
    for _ in range(int(line)):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    print(json.dumps(times), flush=True)
