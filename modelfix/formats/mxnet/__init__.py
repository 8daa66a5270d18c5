"""MXNet's symbol JSON with its `.params`. `format` tells the pipeline about the rooms beside it."""
