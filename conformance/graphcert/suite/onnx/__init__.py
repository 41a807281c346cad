"""ONNX's own node tests, generated from the installed package and scored apart."""
