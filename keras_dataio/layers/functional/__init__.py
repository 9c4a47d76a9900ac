"""Pure `keras.ops` functions. Images are channels-last batches, and randomness is an argument."""
