"""Batches inside `jit` and `scan`. Only `compiled.py` imports JAX, at the first `Chain`."""
