"""The interface of a question, such as "Is B slower?". Each question has a folder of its own."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar, NamedTuple, Self

from stepdiff.analyze.ledger import Ledger
from stepdiff.analyze.metric import Coverage, Direction, Metric
from stepdiff.analyze.sides.coverage import scope_of
from stepdiff.analyze.sides.side import Side
from stepdiff.analyze.units import Scale, Share
from stepdiff.records.recordings.site import Site

TELLING_ROWS = 3  # this many of a ledger's first rows are matched with known causes
MOSTLY = 0.5  # an intervention has undone a row if it removes this share of it


class Caveat(NamedTuple):
    text: str
    public: str = ""  # replaces `text` in a public comment, if that quotes a run's own words
    routine: bool = False  # it is to be expected, and changes no decision
    names_modules: bool = False  # its code spans are the model's modules, which look like hosts


class Reading(NamedTuple):
    """One line of the table of figures."""

    name: str
    a: str
    b: str
    change: str


class Prediction(NamedTuple):
    delta: float
    undone: tuple[str, ...]  # sites


class Question:
    """A question about two sides. A subclass overrides the parts that it can answer."""

    name: ClassVar[str]
    quantity: ClassVar[str] = ""
    how_it_predicts: ClassVar[str] = ""

    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b

    @property
    def in_a_sentence(self) -> str:
        """Return `quantity` as it stands after a sentence's first word."""
        return self.quantity[:1].lower() + self.quantity[1:]

    @property
    def difference(self) -> Any:
        """Return the figures of both sides, or None if a side has none."""
        return None

    @property
    def ledger(self) -> Ledger | None:
        return None

    @property
    def metrics(self) -> list[Metric]:
        """Return every number by which B can be worse, the main one first."""
        return []

    @property
    def followed(self) -> list[Metric]:
        """Return the metrics that a history follows. Each key reads as the name of a quantity."""
        return self.metrics

    @property
    def searched(self) -> list[Metric]:
        """Return the metrics that a search may go by, which are more if none has moved."""
        return self.metrics

    def sites_behind(self, key: str, sign: float) -> list[str]:
        """Return the functions in which a followed metric rose, or fell, the largest first."""
        if not self.ledger:
            return self.blamed()[:1]
        return [str(row.site) for row in self.ledger.suspects(sign) if row.site.is_code]

    def metric(self, key: str) -> Metric | None:
        """Return the metric with this key, whether or not B is worse by it."""
        return next((metric for metric in self.metrics if metric.key == key), None)

    @property
    def worst(self) -> Metric | None:
        """Return the first metric by which B is worse, if there is one."""
        return next((metric for metric in self.metrics if metric.is_worse), None)

    @property
    def is_worse(self) -> bool:
        return self.worst is not None

    @property
    def direction(self) -> Direction | None:
        """Return the direction of the main metric, which `change` and the ledger are of."""
        return self.metrics[0].direction if self.difference and self.metrics else None

    @property
    def covered(self) -> Coverage:
        """Return what was compared to answer this question, and what was not."""
        return self.scope

    @property
    def scope(self) -> Coverage:
        """Return the part of `covered` that tells of ranks and features."""
        return scope_of(self.a, self.b, self.name)

    @property
    def not_measured(self) -> Coverage:
        """Return `covered` for sides with no figures. A user's files need not have every kind."""
        what = self.in_a_sentence
        gaps = (f"{what} was not measured on both sides",) if self.a.planned else ()
        return Coverage(not_compared=(what,), gaps=gaps)

    @property
    def change(self) -> Share:
        raise NotImplementedError

    @property
    def interval(self) -> tuple[float, float] | None:
        """Return the 95% interval of `change`, if it has one."""
        return None

    @property
    def change_in_words(self) -> str:
        return self.change.signed

    @property
    def gap(self) -> float:
        raise NotImplementedError

    @property
    def scale(self) -> Scale:
        raise NotImplementedError

    @property
    def ratios_only(self) -> bool:
        return any(run.where.ratios_only for run in self.a.runs + self.b.runs)

    @property
    def is_predicted(self) -> bool:
        return any(run.where.is_dry for run in self.a.runs + self.b.runs)

    @property
    def in_both(self) -> str:
        return f" in {self.b.name} and {self.a.name}" if self.has_titles else ""

    @property
    def has_titles(self) -> bool:
        """Return whether a verdict must name both sides. "B" is plainly set against "A"."""
        return (self.a.name, self.b.name) != ("A", "B")

    def verdict(self) -> Iterator[str]:
        yield from ()

    def standing(self) -> str:
        """Return a sentence that says what the figures are, if they are not what they seem."""
        return ""

    def where(self) -> Iterator[str]:
        """Yield the sentences that the ledger adds to the verdict."""
        if self.direction in (None, "up") and self.ledger:
            for row in self.ledger.suspects()[:1]:
                yield f"First suspect for {self.name}: {row.site}."

    def readings(self) -> Iterator[Reading]:
        yield from ()

    def method(self) -> Iterator[str]:
        """Yield sentences that say how the readings were taken."""
        yield from ()

    def caveats(self) -> Iterator[Caveat]:
        yield from ()

    def to_decide(self) -> Iterator[str]:
        """Yield advice on what to record for a verdict, in Megatron-LM's flags."""
        yield from ()

    def to_explain(self) -> Iterator[str]:
        """Yield advice on what to record for a ledger."""
        yield from ()

    def symptom(self, sign: int) -> Collection[str] | None:
        """Return the sites at which B (sign +1) or A (-1) is worse, or None if it is not worse.

        Known causes are matched with these. Where nothing was measured, B counts as worse.
        """
        return None

    def predict(self, intervention: Self) -> Prediction | None:
        """Predict an intervention's effect from this ledger, without its measured time or peak."""
        return None

    def blamed(self) -> list[str]:
        """Return the site that moved most with the gap, then its callers, the nearest first."""
        rows = self.ledger.suspects(self.ledger.gap) if self.ledger else []
        first = next((row.site for row in rows if row.site.is_code), None)
        if not (first and self.ledger):
            return []
        path = self.ledger.callers[first][0].path
        return [site for site in map(Site, reversed(path)) if site.path]

    def as_json(self) -> Any:
        return self.difference
