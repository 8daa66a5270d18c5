"""TensorFlow's checkpoints, graphs and SavedModels. No operator needs to be registered."""
