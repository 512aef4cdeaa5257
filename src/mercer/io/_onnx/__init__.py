"""Export to ONNX. Its own SVM operators are float32, so the graph is built from plain arithmetic."""
