"""`graphcert bench`: time the reference beside its peers, in one run."""

import argparse
import os
import platform
from importlib.util import find_spec
from pathlib import Path

from threadpoolctl import threadpool_info

from graphcert.interface import BadInput
from graphcert.interface.errors import unknown_name
from graphcert.interface.files import refuse_foreign, write_atomically
from graphcert_tools.bench.stopwatch import Stopwatch
from graphcert_tools.bench.targets import SECTIONS, YARDSTICK

_CREATOR = "graphcert-bench"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default all"
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the encoder's time against memory, as SVG"
    )


def run(arguments: argparse.Namespace) -> int:
    """A missed target is a measurement and not a fault, so it does not change the exit code."""
    sections = arguments.sections or list(SECTIONS)
    for name in set(sections) - SECTIONS.keys():
        raise unknown_name("section", name, SECTIONS)
    if arguments.plot:
        if "encoder" not in sections or not find_spec("matplotlib"):
            raise BadInput("--plot needs the encoder section, and graphcert's [bench] extra")
        refuse_foreign(arguments.plot, _CREATOR.encode())
    print(_machine())
    watch = Stopwatch()
    targets = [target for name in sections for target in SECTIONS[name](watch)]
    width = max(len(target.what) for target in targets)
    print(f"\n{'':{width}}  measured  at most")
    for target in targets:
        verdict = "met" if target.is_met else "MISSED"
        print(f"{target.what:{width}}{target.measured:10.2f}{target.most:9.2f}  {verdict}")
    if arguments.plot:
        from graphcert_tools.bench.plot import plot  # matplotlib is optional

        write_atomically(arguments.plot, plot(watch.figures, YARDSTICK, _CREATOR))
    return 0


def _machine() -> str:
    kernels = {
        str(pool.get("architecture")) for pool in threadpool_info() if "architecture" in pool
    }
    return f"{platform.machine()}, {os.cpu_count()} cores, BLAS kernels: {', '.join(kernels)}"
