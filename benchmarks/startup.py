"""What a new process waits for."""

import compileall
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec

_WRITE = """
import numpy as np, keras_dataio as kd
columns = {"n": range(99), "v": np.ones((99, 3), "float32"), "s": ["a", "b", "c"] * 33}
kd.write_tfrecords(columns, "rows")
"""
_READ = """
import keras, time
start = time.perf_counter()
import keras_dataio as kd
imported = time.perf_counter()
kd.from_tfrecords("rows*")[0]
print(imported - start, time.perf_counter() - imported)
"""


def report():
    # As pip does. Python may have been told to keep no bytecode.
    compileall.compile_dir(find_spec("keras_dataio").submodule_search_locations[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:

        def run(code, compiled):
            environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{compiled}"}
            output = subprocess.check_output(
                [sys.executable, "-c", code], cwd=folder, env=environment, stderr=subprocess.DEVNULL
            )
            return list(map(float, output.split()))

        run(_WRITE, "writer")
        imports, batches = zip(*(run(_READ, "reader") for _ in range(4)), strict=True)
    print(
        f"Importing takes {min(imports):.2f} s after Keras. The first TFRecord batch takes "
        f"{batches[0]:.1f} s after installing, and {min(batches[1:]):.2f} s in later processes."
    )


if __name__ == "__main__":
    report()
