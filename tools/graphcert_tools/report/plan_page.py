"""The picture of a plan. The facts are worked out here, and drawn by templates/plan.js."""

from bisect import insort
from typing import Any

from graphcert.analysis.facts import Facts
from graphcert.analysis.liveness import lifetimes, live_bytes
from graphcert.analysis.steps import flatten
from graphcert.interface import Plan, Step
from graphcert_tools.report.rendering import render

_NAMES_SHOWN = 8


def plan_page(plan: Plan, title: str) -> str:
    """A self-contained HTML page. Raises `BackendError` for a malformed plan."""
    return render("plan_page.html", title=title, plan=plan_picture(plan))


def plan_picture(plan: Plan) -> dict[str, Any]:
    facts = Facts(plan)
    live = iter(live_bytes(facts))
    steps = [
        _step(facts, step, outer, next(live))
        for outer in facts.main.steps
        for step in flatten([outer])
    ]
    return {"steps": steps, "buffers": _buffers(facts), "graphs": len(plan.graphs)}


def _step(facts: Facts, step: Step, outer: Step, live: int) -> dict[str, Any]:
    """`outer` is the step of the main graph that holds it: a call, or else the step itself."""
    inside = flatten(step.body, ("call", "fused"))
    return {
        "op": step.op + (f" [{' '.join(inner.op for inner in inside[:6])}]" if inside else ""),
        "role": step.role,
        "name": ", ".join(step.origins[:_NAMES_SHOWN]) or step.name,
        "live": live,
        "inPlace": ("view" if step.kind == "view" else "in place") * facts.is_in_place(step),
        "callee": ", ".join(outer.callees) if outer.kind == "call" else "",
        "reads": [_value(facts.plan, name) for name in step.reads[:_NAMES_SHOWN]],
        "writes": [_value(facts.plan, name) for name in step.writes[:_NAMES_SHOWN]],
        "notes": list(dict.fromkeys([*step.notes, *outer.notes])),
    }


def _value(plan: Plan, name: str) -> str:
    if (value := plan.values.get(name)) is None:
        return name
    shape = "?" if value.shape is None else ",".join(map(str, value.shape))
    return f"{name}: {value.dtype}[{shape}]"


def _buffers(facts: Facts) -> list[dict[str, Any]]:
    """Those with no declared offset are stacked above the arena, in the lowest gap that fits."""
    plan, spans = facts.plan, lifetimes(facts)
    roles: dict[str, str] = {}
    for step in facts.steps:
        for name in step.writes:
            if (value := plan.values.get(name)) and value.place:
                roles.setdefault(value.place.buffer, step.role)
    sizes = {name: plan.buffers[name].size for name in spans}
    declared = {n: at for n in spans if (at := plan.buffers[n].arena_offset) is not None}
    arena_top = max((at + sizes[name] for name, at in declared.items()), default=0)
    stacked: list[tuple[int, int, int]] = []
    drawn = []
    for name, (first, last) in sorted(spans.items(), key=lambda item: item[1]):
        offset = declared.get(name)
        if offset is None:
            stacked = [block for block in stacked if block[2] >= first]
            offset = arena_top
            for start, end, _ in stacked:
                if offset + sizes[name] <= start:
                    break
                offset = end
            insort(stacked, (offset, offset + sizes[name], last))
        place = {"offset": offset, "size": sizes[name], "placed": name in declared}
        drawn.append(
            {"name": name, "role": roles.get(name, "other"), "first": first, "last": last, **place}
        )
    return drawn
