"""What a Keras model's nodes hold: layers, calls, weights, and the release that wrote them."""
