"""The float16 back end: the ONNX file run by PyTorch. Only `client` and `channel` import without PyTorch."""
