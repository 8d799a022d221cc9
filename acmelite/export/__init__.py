"""Turns a saved policy into an ONNX model. It needs the onnx extra."""
