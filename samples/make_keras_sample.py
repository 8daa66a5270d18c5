"""Write the Keras sample. Run it in this folder, with Python 3.6, Keras 2.2.4 and TensorFlow 1.12.

It is a small classifier of token sequences, with seeded weights, as that Keras saved it. Keras 3
cannot load its Bidirectional or its Lambda, and would give its LSTM's gates another slope.
"""

import keras
import numpy as np
from keras import backend as K

np.random.seed(0)
tokens = keras.Input((None,), dtype="int32", name="tokens")
x = keras.layers.Embedding(50, 8, mask_zero=True, name="embedding")(tokens)
x = keras.layers.Bidirectional(keras.layers.LSTM(6), name="encoder")(x)
x = keras.layers.Lambda(lambda x: K.l2_normalize(x, axis=-1), name="unit_length")(x)
model = keras.Model(tokens, keras.layers.Dense(3, activation="softmax", name="topic")(x))
model.set_weights([np.random.normal(0, 0.7, each.shape) for each in model.get_weights()])
model.compile("adam", "categorical_crossentropy")
model.save("keras/model.h5")
