"""`keras-dataio demo`: one small model from each kind of source, with no download."""
