"""Why the sides differ: the written explanation as far as it holds, or else a generated one."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined
from jinja2.meta import find_undeclared_variables
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup

from stepdiff.analyze.case_results.claims import Claim, Passage
from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.evidence import Evidence, NotTested
from stepdiff.analyze.interventions import confirmed_sites
from stepdiff.records.errors import InputError
from stepdiff.report.blocks import Blocks, Fold, Markdown, Paragraph, Table, small
from stepdiff.report.formats.markdown import inline
from stepdiff.report.labels import place, title
from stepdiff.report.text import code, count, joined, prose, site, strong, words

# Inside backticks, Markdown's own escapes would show.
_VALUE_IN_BACKTICKS = re.compile(r"`\{\{([^`{}]+)\}\}`")


class Written(NamedTuple):
    """A passage with its figures filled in."""

    text: str
    source: Evidence | None  # None if it has neither a claim nor a figure
    passage: Passage
    disputed: Sequence[Claim] = ()  # by other runs; each is said once, where it is first relied on


def written(findings: Findings) -> list[Written]:
    """Nothing, unless the first passage, which is the answer, may be told."""
    filled = [_fill_in(passage, findings) for passage in findings.explanation.passages]
    told, said = [], set[str]()
    for one in filter(None, filled if filled and filled[0] else []):
        if one.text:
            disputed = [c for c in one.passage.claims if c.dissent and c.name not in said]
            said.update(claim.name for claim in disputed)
            told.append(one._replace(disputed=disputed))
    return told


def passages(told: list[Written], lead: Evidence | None) -> Blocks:
    """Figures that are not from the leading runs say whose they are."""
    for (source, disputed), group in groupby(told, key=lambda one: (one.source, one.disputed)):
        yield Markdown(_as_one([one.text for one in group]))
        notes = [f"From {place(source.set)}."] if source and source is not lead else []
        for claim in disputed:
            places = ", and with ".join(place(runs.set) for runs in claim.dissent)
            statement = claim.statement.replace("`", "")
            notes.append(f'In less faithful runs, with {places}, this does not hold: "{statement}"')
        if notes:
            yield small(" ".join(notes))


def _as_one(texts: list[str]) -> str:
    """Bullets that are passages of their own still make one list."""
    return re.sub(r"(?m)^(- .*)\n\n(?=- )", r"\1\n", "\n\n".join(texts))


def _fill_in(passage: Passage, findings: Findings) -> Written | None:
    source = _VALUE_IN_BACKTICKS.sub(r"{{ (\1) | code }}", passage.template)
    place_in_file = f"{findings.explanation.path}, passage at line {passage.line}"
    try:
        parsed = _jinja().parse(source)
        rests_on_runs = passage.claims or "runs" in find_undeclared_variables(parsed)
        template = _jinja().from_string(parsed)
    except TemplateSyntaxError as error:
        raise InputError(f"{place_in_file}: {error.message}") from error
    for runs in passage.sources(findings.evidence) if passage.supported else ():
        try:
            text = re.sub(r"\n{3,}", "\n\n", template.render(runs=runs.as_written()).strip())
            return Written(text, runs if rests_on_runs else None, passage)
        except NotTested:
            continue
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{place_in_file}: {type(error).__name__}: {error}") from error
    return None


@cache
def _jinja() -> SandboxedEnvironment:
    def inert(value: object) -> Markup:
        return (
            value
            if isinstance(value, Markup)
            else Markup(inline(str(value) if isinstance(value, Undefined) else value))
        )

    made = SandboxedEnvironment(
        autoescape=True, finalize=inert, undefined=StrictUndefined, lstrip_blocks=True
    )
    made.filters |= {"code": code, "prose": prose, "site": site, "listed": joined}
    return made


def generated_cause(runs: Evidence) -> Paragraph:
    asked = runs.ask()
    if asked.name == "accuracy":
        lacking = "Only fingerprints can show where the numbers differ, and these runs have none."
        return Paragraph(
            prose(" ".join(list(asked.verdict())[1:]) or lacking * (asked.direction != "none"))
        )
    if asked.direction == "unsure":
        found = " ".join(asked.where()) or "Nothing is blamed."
        return Paragraph(
            f"These rounds cannot tell the gap from noise. {found} More rounds or a quieter machine"
            " will narrow the interval."
        )
    if asked.direction != "up":
        return Paragraph("It is not shown to be worse, so there is nothing to explain.")
    if not (asked.ledger and (rows := asked.ledger.suspects())):
        return Paragraph("No function stands out, or a side has no profile or snapshot.")
    proof = confirmed_sites(runs).get(rows[0].site)
    standing = words("It is a {}: no change to it alone has closed its share.", strong("suspect"))
    if proof:
        standing = words("That is {} by {}.", strong("confirmed"), title(runs, proof))
    amount = asked.scale(rows[0].delta).signed
    return Paragraph(words("{} adds most: {}. {}", code(rows[0].site), amount, standing))


def why(findings: Findings) -> Blocks:
    """All of it in one place, with the claims that it rests on."""
    told, sets = written(findings), findings.answering()
    yield from passages(told, sets[0] if sets else None)
    yield from map(generated_cause, [] if told else sets[:1])
    yield from claims(findings)


def claims(findings: Findings) -> Blocks:
    if found := findings.explanation.claims:
        states = Counter(claim.state for claim in found)
        tally = ", ".join(f"{state}: {number}" for state, number in sorted(states.items()))
        header = ["Claim", "Result", "Decided with", "The opposite with"]
        table = Table(header, list(map(_claim_row, found)))
        yield Fold(f"{count(len(found), 'claim')}, checked on these runs ({tally})", [table])


def _claim_row(claim: Claim) -> list[object]:
    return [
        prose(claim.statement),
        strong(claim.state) if claim.state == "no longer holds" else claim.state,
        place(claim.checks[0].runs.set) if claim.checks else claim.why_not_tested,
        joined((place(runs.set) for runs in claim.dissent), "; "),
    ]
