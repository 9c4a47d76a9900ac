"""`DataAdapter`: a source, its fields and an order, put together."""

from keras_dataio.adapter.data_adapter import DataAdapter
from keras_dataio.adapter.recipe import Recipe

__all__ = ["DataAdapter", "Recipe"]
