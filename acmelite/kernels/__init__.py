"""Convolution, pooling and matrix products, by oneDNN or by plain JAX, with the same parameters."""
