"""The request's optimizers, from optax's parts. Their values are operands, so they can change."""

from typing import Any

import msgspec
import numpy as np
import optax

from graphcert.interface import SGD, AdamW, Optimizer, Unsupported


def settings(optimizer: Optimizer) -> dict[str, np.float64]:
    if isinstance(optimizer, SGD) and optimizer.dampening:
        raise Unsupported("optax has no dampening")
    fields = msgspec.structs.asdict(optimizer)
    return {name: np.float64(value) for name, value in fields.items() if name != "per_weight"}


def transformation(optimizer: Optimizer, values: dict[str, Any]) -> Any:
    decay, descend = optax.add_decayed_weights(values["weight_decay"]), optax.scale(-values["lr"])
    if isinstance(optimizer, SGD):
        return optax.chain(decay, optax.trace(values["momentum"], optimizer.nesterov), descend)
    adam = optax.scale_by_adam(values["beta1"], values["beta2"], values["eps"])
    return optax.chain(*((adam, decay) if isinstance(optimizer, AdamW) else (decay, adam)), descend)
