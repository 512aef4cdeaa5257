"""Export to ONNX. Its own SVM operators are float32, so the graph is built from plain arithmetic."""

from mercer.io._onnx.export import to_onnx

__all__ = ["to_onnx"]
