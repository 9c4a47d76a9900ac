"""Train Keras models straight from tables, dicts, TFRecords and aligned text, on any backend."""

from keras_dataio import backend  # noqa: F401  # First, to explain a missing backend.

# isort: split
from keras_dataio import layers
from keras_dataio.adapter import DataAdapter
from keras_dataio.augmented import AugmentedModel
from keras_dataio.bridge import wrap as _wrap
from keras_dataio.constructors import (
    from_aligned_text,
    from_csv,
    from_dict,
    from_parquet,
    from_tfrecords,
)
from keras_dataio.errors import DataError
from keras_dataio.fields import (
    Categorical,
    Codebook,
    Date,
    Image,
    Label,
    Numeric,
    Sequence,
    Text,
    Vocabulary,
)

__all__ = [
    "AugmentedModel",
    "Categorical",
    "Codebook",
    "DataAdapter",
    "DataError",
    "Date",
    "Image",
    "Label",
    "Numeric",
    "Sequence",
    "Text",
    "Vocabulary",
    "from_aligned_text",
    "from_csv",
    "from_dict",
    "from_parquet",
    "from_tfrecords",
    "layers",
]

_wrap.install()
