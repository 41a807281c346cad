"""What is compared with what, and the bound on each ratio."""

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from graphcert_tools.bench import scaling, tightness
from graphcert_tools.bench.contenders import Entry
from graphcert_tools.bench.stopwatch import Stopwatch, measured

YARDSTICK = "encoder"


class Target(NamedTuple):
    what: str
    measured: float
    most: float

    @property
    def is_met(self) -> bool:
        return self.measured <= self.most


def _halved(workload: str, watch: Stopwatch, peer: Entry) -> Entry:
    return Entry(workload, "graphcert", budget=watch(peer).peak_bytes // 2)


def _time(watch: Stopwatch, ours: Entry, peer: Entry, most: float) -> Target:
    ratio = watch(ours).step_seconds / watch(peer).step_seconds
    return Target(f"{ours.workload}: time of {ours} / {peer}", ratio, most)


def _peak(watch: Stopwatch, ours: Entry, peer: Entry, most: float) -> Target:
    ratio = watch(ours).peak_bytes / watch(peer).peak_bytes
    return Target(f"{ours.workload}: peak of {ours} / {peer}", ratio, most)


def _fastest(watch: Stopwatch, peers: list[Entry]) -> Entry:
    return min(peers, key=lambda peer: watch(peer).step_seconds)


def _as_planned(watch: Stopwatch, ours: list[Entry]) -> Target:
    errors = (abs(watch(e).peak_bytes / watch(e).planned_bytes - 1) for e in ours)
    return Target(f"{ours[0].workload}: measured peak's distance from the plan's", max(errors), 0.1)


def _encoder(watch: Stopwatch) -> Iterator[Target]:
    eager, checkpointed, *_ = peers = [
        Entry(YARDSTICK, "torch"),
        Entry(YARDSTICK, "torch", checkpointed=True),
        Entry(YARDSTICK, "torch", micro_batches=4),
        Entry(YARDSTICK, "torch", micro_batches=8),
        Entry(YARDSTICK, "torch.compile"),
        Entry(YARDSTICK, "torch.compile", budget=0.5),
        Entry(YARDSTICK, "jax"),
    ]
    fastest, free = _fastest(watch, peers), Entry(YARDSTICK, "graphcert")
    half, least = (_halved(YARDSTICK, watch, peer) for peer in (eager, checkpointed))
    yield _time(watch, free, fastest, 0.95)
    yield _peak(watch, free, eager, 0.65)
    yield _time(watch, half, eager, 1.05)
    yield _time(watch, least, checkpointed, 1.0)
    for peer in peers:
        times = (
            watch(ours).step_seconds / watch(peer).step_seconds
            for ours in (free, half, least)
            if _peak(watch, ours, peer, 0.7).is_met
        )
        what = f"{YARDSTICK}: best time in 0.7 of the peak / {peer}"
        yield Target(what, min(times, default=inf), 1.0)
    yield _as_planned(watch, [free, half, least])
    watch(Entry(YARDSTICK, "graphcert", engine="numpy"))


def _in_half_the_memory(*workloads: str) -> Callable[[Stopwatch], Iterator[Target]]:
    def compare(watch: Stopwatch) -> Iterator[Target]:
        for workload in workloads:
            eager = Entry(workload, "torch")
            half = _halved(workload, watch, eager)
            yield _time(watch, half, eager, 1.2)
            yield _as_planned(watch, [half, Entry(workload, "graphcert")])

    return compare


def _small(watch: Stopwatch) -> Iterator[Target]:
    peers = [Entry("f1", name) for name in ("torch", "torch.compile", "jax")]
    yield _time(watch, Entry("f1", "graphcert"), _fastest(watch, peers), 0.5)


def _startup(watch: Stopwatch) -> Iterator[Target]:
    warm = Entry(YARDSTICK, "graphcert")
    measured(warm)  # fills the cache of kernels
    cold, inductor, jax = (
        Entry(YARDSTICK, name, cold=True) for name in ("graphcert", "torch.compile", "jax")
    )
    for ours, peer, most in ((cold, inductor, 0.25), (warm, jax, 0.5)):
        ratio = watch(ours).first_seconds / watch(peer).first_seconds
        yield Target(f"{YARDSTICK}: compile and first step of {ours} / {peer}", ratio, most)


def _inference(watch: Stopwatch) -> Iterator[Target]:
    def entries(workload: str, peer: str) -> tuple[Entry, Entry]:
        return Entry(workload, "graphcert", trains=False), Entry(workload, peer, trains=False)

    for workload, most in (("minilm-1", 1.15), ("minilm-16", 1.15), ("resnet18-inference", 1.5)):
        yield _time(watch, *entries(workload, "onnxruntime"), most)
    ours, evaluator = entries("minilm-8", "onnx.reference")
    yield _time(watch, ours, evaluator, 1.0)
    yield Target("minilm-8: seconds to compile", watch(ours).build_seconds, 2.0)


def _scaling(watch: Stopwatch) -> Iterator[Target]:
    for shape, found in scaling.measure().items():
        yield Target(f"{shape}: growth of compile time per tenfold", found.worst_growth, 13)
        yield Target(f"{shape}: seconds to compile {found.nodes[1]:,}", found.cpu_seconds[1], 5)


def _tightness(watch: Stopwatch) -> Iterator[Target]:
    for family, found in tightness.measure().items():
        yield Target(f"{family}: share above the optimal peak", 1 - found.share_optimal, 0.02)
        yield Target(f"{family}: worst peak / optimum", found.worst_peak_ratio, 1.1)
        yield Target(f"{family}: worst arena / peak", found.worst_arena_ratio, 1.05)


SECTIONS: dict[str, Callable[[Stopwatch], Iterator[Target]]] = {
    "startup": _startup,
    "encoder": _encoder,
    "networks": _in_half_the_memory("resnet18", "distilgpt2"),
    "other-sizes": _in_half_the_memory("encoder-long", "encoder-deep"),
    "small": _small,
    "inference": _inference,
    "scaling": _scaling,
    "tightness": _tightness,
}
