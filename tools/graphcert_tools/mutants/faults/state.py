"""Engines with no plan that go wrong only over several runs, or in what they hand out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto

from graphcert.interface import Request
from graphcert_tools.mutants.catalogue import Compile
from graphcert_tools.mutants.rewriting import Editor
from graphcert_tools.mutants.wrapping import Relay, onnxruntime, wrapper


class _Remembering(Relay):
    def __init__(self, base: Compile, model: ModelProto, request: Request) -> None:
        super().__init__(base, model, request)
        self.m = Editor(model)
        self.kept: dict[str, Any] = {}


@wrapper("state/constant-handed-out", onnxruntime)
class ConstantHandedOut(_Remembering):
    """The Shape of a static tensor is folded, and each run returns that one array."""

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        results = dict(super().run(feeds))
        for node in self.m.nodes("Shape"):
            if (name := node.output[0]) in results and self.m.shape(node.input[0]) is not None:
                results[name] = self.kept.setdefault(name, results[name])
        return results


@wrapper("state/stale-shape", onnxruntime)
class StaleShape(_Remembering):
    """An output keeps the last run's shape if the new result broadcasts to it."""

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        results = dict(super().run(feeds))
        for name, new in results.items():
            if isinstance(new, np.ndarray):
                old = self.kept.setdefault(name, new.shape)
                if all(size in (1, before) for size, before in zip(new.shape, old, strict=False)):
                    results[name] = np.broadcast_to(new, old).copy()
                self.kept[name] = results[name].shape
        return results


@wrapper("state/feed-sticks", onnxruntime)
class FeedSticks(_Remembering):
    """A feed that overrides a default stays in force for later runs."""

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        self.kept |= {n: x.copy() for n, x in feeds.items() if isinstance(x, np.ndarray)}
        return super().run(self.kept | dict(feeds))


@wrapper("state/feed-handed-back", onnxruntime)
class FeedHandedBack(_Remembering):
    """An output that is the Identity of a feed is a buffer which the next run fills again."""

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        results = dict(super().run(feeds))
        for node in self.m.nodes("Identity"):
            name, new = node.output[0], feeds.get(node.input[0])
            if name in results and isinstance(new, np.ndarray):
                results[name] = self.kept.setdefault(f"{name}{new.shape}", results[name])
                results[name][...] = new
        return results


@wrapper("inplace/feed-overwritten", onnxruntime)
class FeedOverwritten(_Remembering):
    """A Relu that is the only reader of a feed works in the caller's array."""

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        results = super().run(feeds)
        for name in (node.input[0] for node in self.m.nodes("Relu")):
            if name in feeds and self.m.is_private(name):
                np.maximum(feeds[name], 0, out=feeds[name])
        return results


@wrapper("duplicates/outputs-share-an-array", onnxruntime)
class OutputsShareAnArray(_Remembering):
    """Outputs that equal nodes compute are one array."""

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        results = dict(super().run(feeds))
        first: dict[str, Any] = {}
        for node in self.model.graph.node:
            if (name := node.output[0]) in results and node.input:
                key = repr((node.op_type, node.input, node.attribute))
                results[name] = first.setdefault(key, results[name])
        return results
