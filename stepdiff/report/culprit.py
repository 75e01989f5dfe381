"""What `stepdiff explain` found, for a terminal and for the report."""

from collections.abc import Iterator

from stepdiff.records.culprit import Changed, Culprit, Proof
from stepdiff.report.bisection import change_in_words, described
from stepdiff.report.blocks import Blocks, Bullets, Code, Paragraph, small
from stepdiff.report.labels import world_words
from stepdiff.report.text import Text, code, count, joined, link, prose, strong, words

MOST_DIFF_LINES = 60
_MOST_NAMED = 4
_QUANTITIES = {"memory": "peak memory", "time": "step time"}
_WITHOUT_A_SHARE = {
    "status": ("the run works", "the run fails in the same way"),
    "accuracy": ("it computes what the baseline does", "it computes something else"),
}


def headline(found: Culprit) -> Text:
    if not found.names_something:
        return words("Nothing is blamed.")
    named = [*map(code, found.sites), *map(_setting, found.settings)]
    what = words("{}{}", "the edit to " * bool(found.sites), joined(named))
    if len(found.sites) > 1:
        what = words("the edits to {}", joined(named))
    if found.commit:
        commit = link(described(found.commit), found.commit.url)
        what = words("{}{} {}", what, " in" if found.causes > 1 else ", from", commit)
        what = words("{}, among others", what) if found.causes > 1 else what
    if found.confirmed:
        lead = f"The {found.causes} causes are" if found.causes > 1 else "The cause is"
        return words("{} {}. {}", lead, what, strong("Confirmed."))
    lead = f"Of {count(found.suspects, 'suspect')}, the likeliest:" * (found.suspects > 1)
    return words("{} {} {}.", strong("Not confirmed."), lead or "The suspect is", what)


def culprit_blocks(found: Culprit) -> Blocks:
    yield Paragraph(headline(found))
    yield Bullets([*_proofs(found), *found.notes])
    if found.diff:
        lines = found.diff.splitlines()
        more = [f"... and {len(lines) - MOST_DIFF_LINES} more lines"]
        shown = lines[:MOST_DIFF_LINES] + more * (len(lines) > MOST_DIFF_LINES)
        yield Paragraph("This undoes it:" if found.causes else "A trial with this undone helped:")
        yield Code("\n".join(shown), "diff")
    searched = (
        f"The sides have {count(found.differences, 'difference')} in statements and settings, of"
        f" which {found.reached:,} ran. The search took {count(found.trials, 'trial')}. "
    )
    where = world_words(found.world, found.hardware.name)
    yield small(
        f"{searched * bool(found.differences)}Measured on {found.date[:10]} with {where}"
        f" (setting {found.setting})."
    )


def answer_blocks(found: Culprit) -> Blocks:
    yield Paragraph(strong(prose(found.verdict)))
    yield from culprit_blocks(found)


def _setting(changed: Changed) -> Text:
    if changed.kind == "argument" and None in (changed.a, changed.b):
        who = "the candidate" if changed.b else "the baseline"
        return words("the argument {}, which only {} has", code(changed.b or changed.a), who)
    a, b = ("not set" if value is None else code(value or '""') for value in (changed.a, changed.b))
    return words("the {} {} (baseline: {}; candidate: {})", changed.kind, code(changed.name), a, b)


def _proofs(found: Culprit) -> Iterator[Text]:
    if found.undone:
        yield words("Undone in the candidate, {}.", _effect(found, found.undone, is_added=False))
    if proof := found.added:
        names = [code(name) for name in proof.along_with[:_MOST_NAMED]]
        more = [f"and {len(proof.along_with) - len(names)} more"] * (
            len(proof.along_with) > len(names)
        )
        along = words(" with what it needs of {}", joined([*names, *more])) if names else ""
        yield words("Added to the baseline{}, {}.", along, _effect(found, proof, is_added=True))


def _effect(found: Culprit, proof: Proof, is_added: bool) -> str:
    verb = "open" if is_added else "close"
    if proof.outcome == "fails":
        return "the run fails"
    if proof.change is None or proof.share is None:
        if proof.outcome == "shown" and found.on in _WITHOUT_A_SHARE:
            return _WITHOUT_A_SHARE[found.on][is_added]
        if proof.outcome == "shown" and proof.share is not None:
            return f"it {verb}s {proof.share:.0%} of the gap"
        return f"fresh runs do not show it to {verb} the gap"
    rounds = f" in {proof.rounds} rounds" * bool(proof.rounds)
    measured = f"{_QUANTITIES[found.on]} changes by {change_in_words(proof.change, proof.interval)}"
    if proof.outcome != "shown":
        return f"{measured}{rounds}, which does not bear it out"
    return f"{measured}{rounds}, which {verb}s {proof.share:.0%} of the gap"
