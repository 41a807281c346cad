"""What a backend sees of the kit. The reference compiler imports nothing else from it."""

from graphcert.interface.backend import Array, Backend, Capability, Description, Program
from graphcert.interface.errors import BadInput, GraphcertError, Unsupported
from graphcert.interface.optimizers import SGD, Adam, AdamW, Optimizer
from graphcert.interface.plan import Buffer, Executed, Graph, Place, Plan, Step, Value
from graphcert.interface.request import Hint, Ordering, Request, gradient_of

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Array",
    "Backend",
    "BadInput",
    "Buffer",
    "Capability",
    "Description",
    "Executed",
    "Graph",
    "GraphcertError",
    "Hint",
    "Optimizer",
    "Ordering",
    "Place",
    "Plan",
    "Program",
    "Request",
    "Step",
    "Unsupported",
    "Value",
    "gradient_of",
]
