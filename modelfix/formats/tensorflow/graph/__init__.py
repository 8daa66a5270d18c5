"""Questions about TensorFlow graphs, and the means to edit them."""
