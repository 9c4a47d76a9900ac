"""One class for each kind of column, and the codebook that collects them."""

from keras_dataio.fields.base import Field, Spec
from keras_dataio.fields.boxes import Boxes
from keras_dataio.fields.categorical import Categorical
from keras_dataio.fields.codebook import Codebook
from keras_dataio.fields.date import Date
from keras_dataio.fields.image import Image
from keras_dataio.fields.label import Label
from keras_dataio.fields.mask import Mask
from keras_dataio.fields.numeric import Numeric
from keras_dataio.fields.sequence import Sequence
from keras_dataio.fields.text import Text
from keras_dataio.fields.tokenizer import Tokenizer
from keras_dataio.fields.vocabulary import Vocabulary

__all__ = [
    "Boxes",
    "Categorical",
    "Codebook",
    "Date",
    "Field",
    "Image",
    "Label",
    "Mask",
    "Numeric",
    "Sequence",
    "Spec",
    "Text",
    "Tokenizer",
    "Vocabulary",
]
