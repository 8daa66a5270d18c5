"""The repairs that bring a Keras model to Keras 3, one rule a file."""
