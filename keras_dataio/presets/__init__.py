"""Image classification in the manner of TensorFlow Model Garden."""
