"""Times keras_dataio beside tuned `tf.data` pipelines. Run `python -m benchmarks`."""
