"""ONNX for frameworks that cannot read it: one translation, over the few calls they differ in."""
