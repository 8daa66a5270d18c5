"""A stand-in for BytePS, which cannot be built without CUDA. It only adds up two ranks' arrays."""
