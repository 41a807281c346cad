"""From the IR back to standard ONNX."""
