"""Edits that ask less of the backend: fewer runs, no training, plainer options."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.cases.case import Case, Run
from graphcert.interface import SGD, Request
from graphcert.interface.request import GRADIENT_PREFIX
from graphcert.models import with_outputs
from graphcert_tools.reduce.graph_edits import Attempts
from graphcert_tools.reduce.surgery import mended

# These have edits of their own, since other things must change with them.
_ENTANGLED = frozenset(
    {"anchors", "loss", "optimizer", "trainable", "batches_per_step", "accumulation", "stop_after"}
)


def _asking(case: Case, **changes: Any) -> Case:
    return replace(case, request=case.request.replace(**changes))


def fewer_runs(case: Case) -> Attempts:
    for index in reversed(range(len(case.runs))) if len(case.runs) > 1 else ():
        yield partial(replace, case, runs=[*case.runs[:index], *case.runs[index + 1 :]])
    if leading := case.request.leading_shape:
        first = (0,) * len(leading)
        runs = [
            Run({name: np.asarray(feed[first]) for name, feed in run.feeds.items()}, run.optimizer)
            for run in case.runs
        ]
        single = replace(case, runs=runs)
        yield partial(_asking, single, batches_per_step=1, accumulation=1, returns={})


def less_training(case: Case) -> Attempts:
    request = case.request
    if request.loss is None:
        return
    steady = replace(case, runs=[Run(run.feeds) for run in case.runs])
    forward = [name for name in case.anchors if not name.startswith(GRADIENT_PREFIX)]
    anchors = forward or [request.loss]
    yield partial(_asking, steady, loss=None, optimizer=None, trainable=None, anchors=anchors)
    if request.optimizer is not None:
        yield partial(_asking, steady, optimizer=SGD(lr=request.optimizer.lr))
    trainable = request.trainable or ()
    for name in trainable if len(trainable) > 1 else ():
        yield partial(_asking, case, trainable=[other for other in trainable if other != name])


def plainer_options(case: Case) -> Attempts:
    request, plain = case.request, Request()
    if request.anchors is not None and request.loss is None:
        as_outputs = _asking(case, anchors=None)
        yield lambda: mended(replace(as_outputs, model=with_outputs(case.model, case.anchors)))
    for field in request.__struct_fields__:
        if field not in _ENTANGLED and getattr(request, field) != getattr(plain, field):
            yield partial(_asking, case, **{field: getattr(plain, field)})
    for node in request.hints:
        yield partial(_asking, case, hints={k: v for k, v in request.hints.items() if k != node})
    off = request.disabled_passes or ()
    for name in off:
        yield partial(_asking, case, disabled_passes=[other for other in off if other != name])
