"""From ONNX to the IR. Protobuf goes no further than this package and `export`."""
