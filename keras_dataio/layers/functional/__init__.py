"""Pure `keras.ops` functions. Images are channels-last batches, and randomness is an argument.

Write 0 for a zero argument: Keras tests the sign of 0.0, which breaks a `torch.compile` graph.
"""
