"""A case's written explanation as far as it holds, and the claims that it rests on."""

import re
from collections import Counter
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from stepdiff.analyze.case_results.claims import Check, Claim, Passage
from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.evidence import Evidence, NotTested
from stepdiff.records.errors import InputError
from stepdiff.records.wording import counted
from stepdiff.report.blocks import Blocks, Bullets, Fold, Markdown, Table, small
from stepdiff.report.formats.markdown import inline
from stepdiff.report.labels import place
from stepdiff.report.text import Text, code, joined, prose, site, strong, words

# Inside backticks, Markdown's own escapes would show.
_VALUE_IN_BACKTICKS = re.compile(r"`\{\{([^`{}]+)\}\}`")


class Written(NamedTuple):
    """A passage with its figures filled in."""

    text: str
    source: Evidence | None  # None if it has neither a claim nor a figure
    passage: Passage


def written(findings: Findings) -> list[Written]:
    """Fill in the passages that hold. If the first, which is the answer, does not, none is told."""
    filled = [_fill_in(passage, findings) for passage in findings.explanation.passages]
    return [one for one in filled if one and one.text] if filled and filled[0] else []


def passages(told: list[Written], lead: Evidence | None) -> Blocks:
    """Yield the passages, and name the runs behind any figure that is not from the leading set."""
    for source, group in groupby(told, key=lambda one: None if one.source is lead else one.source):
        yield Markdown(_as_one([one.text for one in group]))
        if source:
            yield small(f"From {place(source.set)}.")


def dissent(passage: Passage) -> Blocks:
    """Say which runs contradict a passage. Each set is named once, with its first such claim."""
    first = {runs: claim for claim in reversed(passage.claims) for runs in claim.dissent}
    for runs, claim in first.items():
        sentence = 'In less faithful runs, with {}, this does not hold: "{}"'
        yield small(words(sentence, place(runs.set), prose(claim.statement)))


def _as_one(texts: list[str]) -> str:
    """Join passages, so that bullets which are passages of their own still make one list."""
    return re.sub(r"(?m)^(- .*)\n\n(?=- )", r"\1\n", "\n\n".join(texts))


def _fill_in(passage: Passage, findings: Findings) -> Written | None:
    from jinja2 import TemplateSyntaxError, meta  # here, so that a summary needs no Jinja

    source = _VALUE_IN_BACKTICKS.sub(r"{{ (\1) | code }}", passage.template)
    place_in_file = f"{findings.explanation.path}, passage at line {passage.line}"
    try:
        parsed = _jinja().parse(source)
        rests_on_runs = passage.claims or "runs" in meta.find_undeclared_variables(parsed)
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
def _jinja() -> Any:
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import SandboxedEnvironment
    from markupsafe import Markup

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


def contradictions(findings: Findings, with_dissent: bool) -> Blocks:
    """List the claims that no longer hold, and those that less faithful runs contradict."""
    every = findings.explanation.claims
    failed = [
        words('"{}" {}', prose(claim.statement), _grounds(claim.checks[0]))
        for claim in every
        if claim.state == "no longer holds"
    ]
    yield Bullets(failed, "Claims of the case that these runs contradict")
    disputed = [
        words('"{}" {}', prose(claim.statement), _grounds(check))
        for claim in every
        for check in claim.checks
        if with_dissent and claim.state == "holds" and not check.holds
    ]
    if disputed:
        yield Fold("What does not hold in less faithful runs", [Bullets(disputed)])


def _grounds(check: Check) -> Text:
    figures = joined(words("{} is {}", code(call), value) for call, value in check.last_read)
    return words("Not so with {}{}.", place(check.runs.set), figures and words(": {}", figures))


def claims(findings: Findings) -> Blocks:
    if found := findings.explanation.claims:
        states = Counter(claim.state for claim in found)
        tally = ", ".join(f"{state}: {number}" for state, number in sorted(states.items()))
        header = ["Claim", "Result", "Decided with", "The opposite with"]
        table = Table(header, list(map(_claim_row, found)))
        yield Fold(f"{counted(len(found), 'claim')}, checked on these runs ({tally})", [table])


def _claim_row(claim: Claim) -> list[object]:
    return [
        prose(claim.statement),
        strong(claim.state) if claim.state == "no longer holds" else claim.state,
        place(claim.checks[0].runs.set) if claim.checks else claim.why_not_tested,
        joined((place(runs.set) for runs in claim.dissent), "; "),
    ]
