"""Both sides' stacks as the one tree that page.js draws."""

import json
from collections import defaultdict
from typing import Any

from stepdiff.report.blocks import FlameGraph
from stepdiff.report.formats.escape import plain_text

SMALLEST = 0.0005  # of both sides together


def flame_json(graph: FlameGraph) -> str:
    """Each box comes before those below it, as its depth, a, b and the numbers of its names.
    It has several names where functions do nothing but call the next."""
    (a, b), unit = graph.ledger.stacks, graph.unit
    stacks: list[Any] = [(path, n, 0) for (_, path), n in a.items() if n]
    stacks += [(path, 0, n) for (_, path), n in b.items() if n]
    least = SMALLEST * (a.total() + b.total())
    names, boxes, waiting = {"everything": 0}, [], [(0, 0, stacks)]
    while waiting:  # a stack can be deeper than Python may recurse
        depth, start, stacks = waiting.pop()
        sums = [sum(stack[side] for stack in stacks) for side in (1, 2)]
        if depth and sum(sums) <= least:
            continue
        path, end = stacks[0][0] if depth else (), start
        while end < len(path) and all(s[0][end : end + 1] == path[end : end + 1] for s in stacks):
            end += 1
        own = [names.setdefault(name, len(names)) for name in path[start:end]] or [0]
        boxes.append([depth, *(round(n / unit.size, unit.decimals + 3) for n in sums), *own])
        callees = defaultdict(list)
        for stack in stacks:
            if len(stack[0]) > end:
                callees[stack[0][end]].append(stack)
        waiting += [(depth + 1, end, callees[name]) for name in sorted(callees, reverse=True)]
    texts = {"names": list(map(plain_text, names)), "sides": list(map(plain_text, graph.names))}
    numbers = {"boxes": boxes, "unit": unit.label, "decimals": unit.decimals}
    return json.dumps({**texts, **numbers}, separators=(",", ":"))
