"""`graphcert fuzz`: look for faults in random graphs."""

import argparse
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from tqdm import tqdm

from graphcert.backends.engines import EngineChoice, add_engine_options
from graphcert.interface import BadInput, GraphcertError
from graphcert_tools.arguments import positive
from graphcert_tools.fuzz.campaign import Campaign
from graphcert_tools.fuzz.hunter import Finding, Tally
from graphcert_tools.fuzz.recipes import DEFAULT_NODES, MAX_NODES, recipe_stream
from graphcert_tools.processes import add_jobs_option
from graphcert_tools.reduce.saving import add_reduce_options

_DEFAULT_SECONDS = 60.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_engine_options(add)
    add(
        "--seconds",
        type=positive(float),
        help="stop after this long (default: 60, or no limit with --graphs)",
    )
    add("--graphs", type=positive(int), metavar="N", help="stop after this many graphs")
    add("--seed", type=int, default=0, help="the same seed gives the same graphs (default: 0)")
    add(
        "--start",
        type=int,
        default=0,
        metavar="N",
        help="begin at this graph of the seed's sequence",
    )
    add(
        "--nodes",
        type=positive(int),
        default=DEFAULT_NODES,
        metavar="N",
        help=f"the average size of a graph (default: {DEFAULT_NODES})",
    )
    add_reduce_options(parser, "fuzz", seconds=20)
    add_jobs_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.nodes > MAX_NODES or arguments.start < 0:
        raise BadInput(f"--nodes is at most {MAX_NODES}, and --start at least 0")
    choice = EngineChoice.of(arguments)
    with choice.open() as engine:
        backend = engine.description
    arguments.out.mkdir(parents=True, exist_ok=True)
    recipes = recipe_stream(backend, arguments.seed, arguments.nodes, arguments.start)
    seconds = arguments.seconds or (math.inf if arguments.graphs else _DEFAULT_SECONDS)
    began = time.monotonic()
    with tqdm(total=arguments.graphs, unit=" graphs", disable=None, leave=False) as bar:

        def show(tally: Tally, new: Sequence[Finding]) -> None:
            bar.update(tally.drawn - bar.n)
            for finding in new:
                with tqdm.external_write_mode():
                    print(f"found {arguments.out / finding.name}: {finding.text}", flush=True)

        campaign = Campaign(choice, arguments.out, arguments.jobs, arguments.reduce_seconds, show)
        with suppress(KeyboardInterrupt):  # a long run that is cut short still has its totals
            campaign.run(islice(recipes, arguments.graphs), seconds)
    print(_summary(campaign, backend.label, time.monotonic() - began))
    if not campaign.tally.judged:
        raise GraphcertError("no graph could be judged, so this run shows nothing")
    return int(bool(campaign.findings))


def _summary(campaign: Campaign, backend: str, seconds: float) -> str:
    tally = campaign.tally
    drawn, rate = max(tally.drawn, 1), tally.judged / seconds
    lines = [
        f"{backend}: {tally.judged:,} graphs judged in {seconds:.0f} s ({rate:.0f} a second): "
        f"{tally.passed:,} passed, {tally.failed:,} failed",
        f"{tally.drawn:,} drawn, of {tally.nodes / drawn:.1f} nodes on average; "
        f"{1 - tally.invalid / drawn:.2%} valid; {tally.unjudged.total():,} not judged",
        *(f"  {count:6,}  {reason}" for reason, count in tally.unjudged.most_common(5)),
        f"findings: {len(campaign.findings)}",
    ]
    texts = {finding.name: finding.text for finding in campaign.findings}
    lines += [f"  {n:6,}  {name}: {texts[name]}" for name, n in tally.sightings.most_common()]
    return "\n".join(lines)
