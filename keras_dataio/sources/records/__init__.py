"""Files of serialised records: TFRecord, ArrayRecord, and the data sets that TFDS prepares."""
