from keras_dataio import layers
