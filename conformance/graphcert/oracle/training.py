"""The optimizers' formulas, in float64."""

import numpy as np

from graphcert.interface import SGD, AdamW, Array, Optimizer
from graphcert.oracle.rounding import Rounding

# In float32, 1 - 0.999 is off by this many roundings, and Adam's step by half as many.
_BETA_ERROR = 100


class Trained:
    """The optimizer's memory of one weight."""

    def __init__(self, rounding: Rounding) -> None:
        self._blur = rounding.backward.blur
        self._beta_error = _BETA_ERROR * rounding.wide_ratio
        self._first: Array | float = 0.0
        self._second: Array | float = 0.0
        self.updates = 0

    def change(self, weight: Array, gradient: Array, optimizer: Optimizer) -> Array:
        self.updates += 1
        decay = optimizer.weight_decay * weight
        if not isinstance(optimizer, AdamW):
            gradient = self._sum(gradient, decay)
        if isinstance(optimizer, SGD):
            return self._blur(np.asarray(-optimizer.lr * self._velocity(gradient, optimizer)))
        beta1, beta2 = optimizer.beta1, optimizer.beta2
        self._first = self._sum(beta1 * self._first, (1 - beta1) * gradient)
        self._second = self._sum(beta2 * self._second, (1 - beta2) * gradient**2)
        spread = np.sqrt(self._second / (1 - beta2**self.updates)) + optimizer.eps
        step = np.asarray(self._first / (1 - beta1**self.updates) / spread)
        step = self._blur(step, np.abs(step) * self._beta_error)
        return np.asarray(-optimizer.lr * (step + decay if isinstance(optimizer, AdamW) else step))

    def _velocity(self, gradient: Array, optimizer: SGD) -> Array:
        if optimizer.momentum == 0:
            return gradient
        velocity = gradient
        if isinstance(self._first, np.ndarray):
            kept = optimizer.momentum * self._first
            velocity = self._sum(kept, (1 - optimizer.dampening) * gradient)
        self._first = velocity
        return (
            self._sum(gradient, optimizer.momentum * velocity) if optimizer.nesterov else velocity
        )

    def _sum(self, a: Array | float, b: Array) -> Array:
        return self._blur(np.asarray(a + b), np.minimum(np.abs(a), np.abs(b)))
