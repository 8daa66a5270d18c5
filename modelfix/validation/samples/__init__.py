"""Make a copy of a model that is ready for inference. The model itself stays trainable."""
