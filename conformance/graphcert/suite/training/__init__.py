"""Training steps: optimizers, accumulation, anchors, devices and pipelines."""
