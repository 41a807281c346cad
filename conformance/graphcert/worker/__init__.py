"""Drives a backend, in this process or in another one.

`driver` turns a job into the commands of `messages`. A `host` carries them out, either directly
or, behind `wire` and `process`, in a worker. The worker's side needs only numpy, onnx and msgspec.
"""
