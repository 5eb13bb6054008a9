"""Conversion of trained weights to ONNX and INT8."""
