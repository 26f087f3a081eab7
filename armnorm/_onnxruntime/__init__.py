"""Serving a session's norms from armnorm's library. It needs onnxruntime alone."""
