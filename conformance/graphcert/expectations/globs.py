"""Names a set of cases with a few globs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from glob import escape
from itertools import combinations

from graphcert.cases.registry import matcher

_MOST_FIXED_AXES = 3


class Globber:
    def __init__(self, all_ids: Iterable[str]) -> None:
        self._under: defaultdict[str, list[str]] = defaultdict(list)
        for case_id in map(str, all_ids):
            for folder in {escape(case_id).partition("/")[0], escape(case_id).rpartition("/")[0]}:
                self._under[folder].append(case_id)

    def globs(self, wanted: Collection[str]) -> list[str]:
        """Together they match `wanted` and no other case. A lone case keeps its own id."""
        wanted, left, chosen = set(wanted), set(wanted), []
        counts = Counter(glob for case_id in wanted for glob in set(_candidates(escape(case_id))))
        for glob in sorted(counts, key=lambda glob: (-counts[glob], *_breadth(glob))):
            if counts[glob] < 2 or len(left) < 2:
                break
            scope = self._under[glob.rpartition("/")[0]]
            if len(left.intersection(scope)) < 2:
                continue
            matched = set(filter(matcher([glob]), scope))
            if matched <= wanted and len(matched & left) > 1:
                chosen.append(glob)
                left -= matched
        return sorted([*chosen, *map(escape, left)])


def _breadth(glob: str) -> tuple[int, int, str]:
    """Of globs that match the same cases, the one within a family will age best."""
    return -glob.count("/"), len(glob), glob


def _candidates(case_id: str) -> Iterator[str]:
    """An area or family, alone or with some of the variant's axes fixed."""
    area, (family, _, variant) = case_id.partition("/")[0], case_id.rpartition("/")
    axes = variant.split("-")
    yield from (f"{area}/*", f"{family}/*")
    yield from (f"{area}/*{axis}*" for axis in axes if len(axis) > 3)
    yield from (f"{family}/*{word}*" for word in re.split("[-_]", variant) if len(word) > 3)
    for count in range(1, _MOST_FIXED_AXES + 1):
        for fixed in combinations(range(len(axes)), count):
            pattern = "-".join(axis if at in fixed else "*" for at, axis in enumerate(axes))
            yield f"{family}/{pattern}"
            yield family + "/" + re.sub(r"\*(-\*)+", "*", pattern)
