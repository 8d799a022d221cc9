"""Translates a JAX function of one example into an ONNX graph for a batch of any size."""
