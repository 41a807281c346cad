"""Training steps written out as plain ONNX graphs, for backends that only do inference."""
