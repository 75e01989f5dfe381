"""Joins the paths that the probe found for addresses to the blocks that were alive just then."""

from collections import Counter, defaultdict

from stepdiff.read.snapshot.replay import Block, Raw, Replay
from stepdiff.read.snapshot.stacks import MAX_NAME_LENGTH, Stacks, alive_at
from stepdiff.records.recordings.snapshot import ROUNDING, UNREACHED, Held, Holders
from stepdiff.records.secrets import redact

_WALKS = ("peak", "before", "after")  # the last two are at the ends of steps

_Amounts = Counter[tuple[str, str, str]]  # by path, owner and site


class Walks:
    """The probe's searches for the Python objects that hold each tensor."""

    def __init__(self, raw: Raw, replay: Replay) -> None:
        own = raw.get("stepdiff", {})
        walks = {name: own["walks"][name] for name in _WALKS if name in own.get("walks", ())}
        errors = [str(walk["error"])[:80] for walk in walks.values() if "error" in walk]
        self.warnings = [f"the search for who holds its tensors failed ({e})." for e in errors[:1]]
        self._walks = {} if errors else walks
        if any(walk["cut"] for walk in self._walks.values()):
            self.warnings.append("the search for who holds its tensors left some objects out.")
        last = len(replay.allocated) - 1
        self.alive = {
            name: alive_at(last - own["events"] + walk["events"], replay)
            for name, walk in self._walks.items()
        }

    def holders(self, stacks: Stacks) -> Holders | None:
        if not {"before", "after"} <= self._walks.keys():
            return None
        amounts = {name: self._amounts(name, stacks) for name in self._walks}
        growth = amounts["after"].copy()
        growth.subtract(amounts["before"])
        return Holders(_held(max(amounts.values(), key=Counter.total)), _held(growth))

    def _amounts(self, name: str, stacks: Stacks) -> _Amounts:
        places = {}
        for path, owner, addresses in self._walks[name]["paths"]:
            place = redact(path)[:MAX_NAME_LENGTH], redact(owner)[:MAX_NAME_LENGTH]
            places.update(dict.fromkeys(addresses, place))
        blocks: dict[tuple[str, str], list[Block]] = defaultdict(list)
        for block in self.alive[name]:
            blocks[places.get(block.address, (UNREACHED, ""))].append(block)
        amounts: _Amounts = Counter()
        for (path, owner), kept in blocks.items():
            moment = stacks.moment(kept)
            amounts[ROUNDING, "", ROUNDING] += moment.rounding_bytes
            for holding in moment.holdings:
                site = holding.charged.site if holding.charged else holding.label
                amounts[path, owner, str(site)] += holding.requested_bytes
        return amounts


def _held(amounts: _Amounts) -> tuple[Held, ...]:
    return tuple(Held(*key, amount) for key, amount in sorted(amounts.items()) if amount)
