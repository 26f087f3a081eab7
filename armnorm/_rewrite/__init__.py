"""Putting armnorm's operators into an ONNX file. It needs onnx-ir; running the file does not."""
