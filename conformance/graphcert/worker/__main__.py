"""`python -m graphcert.worker BACKEND` serves one backend to the kit that started it."""

import argparse
from functools import partial

from graphcert.backends.loading import load_backend
from graphcert.interface import BadInput
from graphcert.worker.serve import serve

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m graphcert.worker")
    parser.add_argument("backend", help="NAME, py:MODULE:OBJECT, onnx:MODULE or optimizer:MODULE:F")
    try:
        serve(partial(load_backend, parser.parse_args().backend))
    except BadInput as error:
        parser.error(str(error))
