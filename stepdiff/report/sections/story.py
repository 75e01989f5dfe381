"""Why the sides differ: the written explanation as far as it holds, or else a generated one."""

import re
from itertools import groupby
from typing import NamedTuple

from jinja2 import TemplateSyntaxError
from jinja2.meta import find_undeclared_variables
from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence, NotTested
from stepdiff.analyze.explanation import Claim, Passage
from stepdiff.analyze.findings import Findings
from stepdiff.analyze.interventions import confirmed_sites, direction
from stepdiff.analyze.readings import attempt
from stepdiff.analyze.units import Amount
from stepdiff.records.errors import InputError
from stepdiff.report.labels import place, title
from stepdiff.report.ledgers import NOTABLE
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import (
    code,
    count,
    details,
    environment,
    listed,
    md,
    paragraphs,
    prose,
    site,
    small,
    table,
)

NAMED_ROWS = 3
# Inside backticks, Markdown's own escapes would show.
_VALUE_IN_BACKTICKS = re.compile(r"`\{\{([^`{}]+)\}\}`")


class Told(NamedTuple):
    text: Markup
    source: Evidence | None  # None if it has neither a claim nor a figure


class Suspect(NamedTuple):
    site: str
    delta: Amount
    detail: Markup


def why(findings: Findings, sheet: Sheet) -> Markup:
    told = told_passages(findings)
    parts: list[object] = []
    for source, passages in groupby(told[1:], key=lambda passage: passage.source):
        parts += [passage.text for passage in passages]
        if source:
            parts.append(small(f"From {place(source.set)}, {source.set.dates[-1]}."))
    if not told and (sets := findings.answering()):
        parts.append(_generated(sets[0]))
    return paragraphs(*parts, _claims(findings))


def told_passages(findings: Findings) -> list[Told]:
    """Nothing, unless the first passage, which is the answer, may be told."""
    told = [_tell(passage, findings) for passage in findings.explanation.passages]
    return [passage for passage in told if passage] if told and told[0] else []


def _tell(passage: Passage, findings: Findings) -> Told | None:
    source = _VALUE_IN_BACKTICKS.sub(r"{{ (\1) | code }}", passage.template)
    place_in_file = f"{findings.explanation.path}, passage at line {passage.line}"
    # A tag that ends a line of prose must not join that line to the next.
    jinja = environment().overlay(trim_blocks=False)
    try:
        parsed = jinja.parse(source)
        rests_on_runs = passage.claims or "runs" in find_undeclared_variables(parsed)
        template = jinja.from_string(parsed)
    except TemplateSyntaxError as error:
        raise InputError(f"{place_in_file}: {error.message}") from error
    for runs in passage.sources(findings.evidence) if passage.supported else ():
        try:
            text = Markup(re.sub(r"\n{3,}", "\n\n", template.render(runs=runs).strip()))
            return Told(text, runs if rests_on_runs else None)
        except NotTested:
            continue
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{place_in_file}: {type(error).__name__}: {error}") from error
    return None


def generated_cause(runs: Evidence) -> Markup | None:
    if direction(runs, runs.candidate) != "up":
        return None
    suspects = attempt(_suspects, runs)
    if not suspects:
        return md("No ledger names a site for it.")
    return md(
        "The ledger's largest row is {}", _standing(runs, suspects[0], code(suspects[0].site))
    )


def _generated(runs: Evidence) -> Markup:
    if direction(runs, runs.candidate) == "unsure":
        return md(
            "These rounds cannot tell the gap from noise, so nothing is blamed. More rounds"
            " (`-r rounds N`) or a quieter machine will narrow the interval."
        )
    if direction(runs, runs.candidate) != "up":
        return md("The candidate is not shown to be worse, so there is nothing to explain.")
    suspects = attempt(_suspects, runs)
    if not suspects:
        purpose = "profile" if runs.case.question == "time" else "snapshot"
        return md("No site stands out, or a side has no {} run.", purpose)
    return paragraphs(
        "Generated from the ledger. A row is a suspect until an intervention closes its share of"
        " the gap.",
        listed(
            (md("- {} {}", _standing(runs, row, site(row.site)), row.detail) for row in suspects),
            "\n",
        ),
    )


def _standing(runs: Evidence, row: Suspect, name: Markup) -> Markup:
    gap = runs.gap()
    proof = confirmed_sites(runs).get(row.site)
    standing = md("**confirmed** by {}", title(runs, proof)) if proof else md("a **suspect**")
    return md(
        "{}: {}, or {} of the gap; {}.", name, row.delta.signed, f"{row.delta / gap:.0%}", standing
    )


def _calls(before: float, after: float) -> Markup:
    if before == after:
        return md("It is called no more often than before.")
    return md("Calls in a step go from {} to {}.", f"{before:,.0f}", f"{after:,.0f}")


def _suspects(runs: Evidence) -> list[Suspect]:
    if runs.case.question == "time":
        grown = runs.time_ledger().suspects()[:NAMED_ROWS]
        return [
            Suspect(r.site, runs.ms(r.delta_ms), _calls(r.calls_a, r.calls_b))
            for r in grown
            if r is grown[0] or r.delta_ms > NOTABLE * runs.time_ledger().gap_ms
        ]
    ledger = runs.memory_ledger()
    return [
        Suspect(
            row.site,
            runs.bytes(row.delta_bytes),
            md("It is mostly held between steps.")
            if row.held_delta_bytes > row.transient_delta_bytes
            else md("It is mostly freed within the step."),
        )
        for row in ledger.rows[:NAMED_ROWS]
        if row is ledger.rows[0] or row.delta_bytes > NOTABLE * ledger.gap_bytes
    ]


def _claims(findings: Findings) -> Markup | None:
    claims = findings.explanation.claims
    if not claims:
        return None
    states = [claim.state for claim in claims]
    tally = ", ".join(
        f"{states.count(state)} {one if states.count(state) == 1 else many}"
        for state, one, many in (
            ("holds", "holds", "hold"),
            ("no longer holds", "no longer holds", "no longer hold"),
            ("not tested", "was not tested", "were not tested"),
        )
        if state in states
    )
    summary = f"{count(len(claims), 'claim')} of the written explanation, checked on these runs"
    rows = table(["Claim", "Result", "Decided in", "On this machine"], map(_claim_row, claims))
    if "no longer holds" in states:
        return paragraphs(f"{summary}: {tally}. What rests on a failed claim is left out.", rows)
    return details(f"{summary}: {tally}", rows)


def _claim_row(claim: Claim) -> list[object]:
    if not claim.checks:
        return [prose(claim.statement), claim.state, claim.why_not_tested, None]
    own = [check for check in claim.checks if check.runs.set.origin == "this machine"]
    return [
        prose(claim.statement),
        claim.state if claim.state == "holds" else md("**{}**", claim.state),
        place(claim.checks[0].runs.set),
        ("holds" if own[0].holds else "does not hold") if own else None,
    ]
