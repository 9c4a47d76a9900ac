"""Joins adapters to `fit`, `evaluate` and `predict`. The only code that touches Keras's insides."""
