"""Measures what the worker process adds to a case: `python examples/time_isolation.py [BACKEND]`.

Every 20th case runs in this process and in a worker, by turns, and the best of three counts.
"""

import sys
import time
from contextlib import suppress

from graphcert.backends.engines import open_engine
from graphcert.cases.registry import entries
from graphcert.interface import GraphcertError
from graphcert.judge.fitting import fit
from graphcert.judge.observation import Engine, Job


def seconds(engine: Engine, job: Job) -> float:
    began = time.perf_counter()
    engine.observe(job)
    return time.perf_counter() - began


def main(backend: str = "onnxruntime") -> None:
    times = []
    with open_engine(backend) as worker, open_engine(backend, in_process=True) as here:
        for entry in entries()[::20]:
            with suppress(GraphcertError):  # a case that the backend does not run
                job = fit(entry.build(), worker.description)
                worker.observe(job)  # first, since a crash here would end this process
                turns = [(seconds(here, job), seconds(worker, job)) for _ in range(3)]
                times.append([min(column) for column in zip(*turns, strict=True)])
    inside, apart = (1000 * sum(column) / len(times) for column in zip(*times, strict=True))
    print(f"{len(times)} cases on {backend}: {inside:.2f} ms each in this process, ", end="")
    print(f"{apart:.2f} ms in a worker; isolation adds {apart - inside:.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
