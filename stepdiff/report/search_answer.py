"""Words the answer of a search, `stepdiff bisect` or `explain`, for a terminal and the report."""

from collections.abc import Iterator

from stepdiff.analyze.memory.question import HELD, LEAK, PEAK, RESERVED
from stepdiff.analyze.status.refusals import refusal_sentences
from stepdiff.analyze.units import Scale, Share
from stepdiff.records.answer import Answer, Boundary, Changed, Proof, Row, Trial, Version
from stepdiff.records.run import Status
from stepdiff.records.wording import counted
from stepdiff.report.blocks import Blocks, Bullets, Code, Paragraph, Table, small
from stepdiff.report.labels import world_words
from stepdiff.report.sections.refusals import error_and_launch_line
from stepdiff.report.text import (
    Text,
    capitalized,
    code,
    joined,
    link,
    prose,
    shorten,
    strong,
    words,
)

MOST_DIFF_LINES = 60
MOST_ROWS = 8
MOST_NAMED = 10
MOST_ERROR_CHARS = 110
_MOST_NEEDS_NAMED = 4
_QUANTITIES = {RESERVED: "reserved memory", LEAK: "the memory that each step leaves allocated"}
_WITHOUT_A_SHARE = {  # undone in the candidate, and added to the baseline
    "status": ("the run works", "the run fails in the same way"),
    "accuracy": ("it computes what the baseline does", "it computes something else"),
}


def answer_blocks(found: Answer, source_diff: str = "") -> Blocks:
    """Yield the answer in one paragraph, then its evidence, and last where it was measured."""
    if found.stops_at == "version" and (boundary := found.boundary):
        after = boundary.after.version
        headline = strong(boundary_sentence(found, boundary))
        yield Paragraph(joined([headline, link(after.subject, after.url)], " "))
        yield from _boundary_blocks(found, boundary, source_diff)
        yield Bullets(found.notes, "Doubts")
        searched = f"Arm {boundary.arm}, from {boundary.good} (good) to {boundary.bad} (bad). "
    elif found.adaptation:
        standing = strong("Confirmed." if found.confirmed else "Not confirmed.")
        yield Paragraph(joined([*refusal_sentences(found.adaptation), standing], " "))
        yield Bullets(
            ["With only that changed, fresh runs work."] if found.confirmed else found.notes
        )
        yield from error_and_launch_line(found.adaptation)
        searched = ""
    else:
        yield Paragraph(_cause_sentence(found))
        yield Bullets([*_proofs(found), *found.notes])
        yield from _patch_blocks(found)
        searched = (
            f"The sides have {counted(found.differences, 'difference')} in statements and settings,"
            f" of which {found.reached:,} ran. The search took {counted(found.trials, 'trial')}. "
            if found.differences
            else ""
        )
    where = world_words(found.world, found.hardware.name)
    yield small(f"{searched}Measured on {found.date[:10]} with {where} (setting {found.setting}).")


def boundary_sentence(found: Answer, boundary: Boundary) -> str:
    before, after = boundary.before.version.name, boundary.after.version.name
    where = f"between {before} and {after}" if boundary.between else f"at {after}"
    if found.on == "status":
        turn = "begins" if boundary.after.status == Status.OK else "ceases"
        return f"The run {turn} to work {where}."
    if found.on == "accuracy":
        return f"The numbers change {where}."
    what, change = capitalized(_quantity(found)), boundary.change
    if change is None or found.metric in _QUANTITIES:
        return f"{what} changes {where}."
    return f"{what} {'rises' if change > 0 else 'falls'} by {abs(change):.1%} {where}."


def _quantity(found: Answer) -> str:
    if found.on == "time":
        return "step time"
    if found.on == "work" or found.metric == HELD:
        return f"the {found.metric}"
    return _QUANTITIES.get(found.metric) or f"peak memory{found.metric.removeprefix(PEAK)}"


def _boundary_blocks(found: Answer, boundary: Boundary, source_diff: str) -> Blocks:
    before, after = boundary.before.version, boundary.after.version
    yield Bullets([words("before: {}", _described(before)), words("after: {}", _described(after))])
    if boundary.numbers:
        yield Paragraph(prose(" ".join(boundary.numbers)))
    if boundary.between:
        names = ", ".join(_some([version.name for version in boundary.between], MOST_NAMED))
        yield Paragraph(f"The change may be in any of these, which could not be judged: {names}")
    if boundary.walk == "releases":
        ends = f"--good {before.name} --bad {after.name} --commits"
        yield Paragraph(words("To find the commit, bisect again with {}", code(ends)))
    yield Table(
        ["Version", "Behaves like", "Outcome"],
        [[code(trial.version.name), trial.side, _outcome(trial)] for trial in boundary.trials],
        f"Tried {len(boundary.trials)} of {boundary.versions} {boundary.walk}",
    )
    if boundary.ledger and boundary.change is not None:
        yield _ledger(found, boundary.ledger, _change(boundary.change, boundary.interval))
    if boundary.blamed:
        yield Paragraph(words("Blamed: {}", code(boundary.blamed)))
    if boundary.blamed and boundary.edited != boundary.blamed:
        caller = words(" The nearest caller that changed is {}", code(boundary.edited))
        yield Paragraph(
            words("Its own source is the same on both sides.{}", boundary.edited and caller)
        )
    if source_diff:
        yield Code(source_diff, "diff")
    files = _some(boundary.changed_files, MOST_NAMED)
    yield Bullets(list(map(code, files)), "Python files that differ")


def _outcome(trial: Trial) -> Text | str:
    if trial.numbers:
        return trial.numbers
    if trial.change is None:
        return joined([trial.status, code(shorten(trial.error, MOST_ERROR_CHARS))], ": ")
    return _change(trial.change, trial.interval, trial.rounds) + (
        ", unsure" if trial.unsure else ""
    )


def _ledger(found: Answer, ledger: list[Row], change: str) -> Table:
    largest = sorted(ledger, key=lambda row: -abs(row.delta))[:MOST_ROWS]
    rows = [row for row in ledger if row in largest]
    if rest := [row for row in ledger if row not in largest]:
        delta, share = sum(row.delta for row in rest), sum(row.share for row in rest)
        rows.append(Row(f"({len(rest)} smaller rows)", delta, share))
    show = Scale("bytes" if found.on == "memory" else "ms").unit_for(largest[0].delta).show
    amounts = ["" if found.world.ratios_only else show(row.delta, True) for row in rows]
    return Table(
        ["Function", "Share", "Change"],
        [[code(r.site), Share(r.share).signed, n] for r, n in zip(rows, amounts, strict=True)],
        f"Across the boundary, {change}",
        names_last=True,
    )


def _cause_sentence(found: Answer) -> Text:
    if not found.names_something:
        return words("No cause was found." if found.direction == "better" else "Nothing is blamed.")
    if found.confirmed and (sentence := _cause_with_a_needed_setting(found)):
        return words("{} {}", sentence, strong("Confirmed."))
    named = joined([*map(code, found.sites), *map(_setting, found.settings)])
    what = _edits_to(found.sites, named) if found.sites else named
    if found.commit:
        commit = link(_described(found.commit), found.commit.url)
        what = words("{} in {}, among others" if found.causes > 1 else "{}, from {}", what, commit)
    if found.confirmed:
        lead = f"The {found.causes} causes are" if found.causes > 1 else "The cause is"
        lead = "The gain comes from" if found.is_gain else lead
        return words("{} {}. {}", lead, what, strong("Confirmed."))
    lead = f"Of {counted(found.suspects, 'suspect')}, the likeliest:"
    lead = lead if found.suspects > 1 else "The suspect is"
    lead = "The gain may come from" if found.is_gain else lead
    return words("{} {} {}.", strong("Not confirmed."), lead, what)


def _cause_with_a_needed_setting(found: Answer) -> Text | None:
    """Word a setting that the baseline cannot take as the candidate has it, if that was found.

    A case may give its baseline an argument only so that it starts. To call that argument the cause
    would blame the case's author, and not the edit that made it matter.
    """
    if found.sites or found.is_gain or not (added := found.added):
        return None
    needed = [name for name in added.along_with if ".py" in name]
    if needed and added.outcome == "shown":
        edits = _edits_to(needed, _few_of(needed))
        settings = _as_given(found.settings, to_candidate=True)
        return words("The cause is {}, when the candidate runs {}.", edits, settings)
    if added.fails_alone:
        return words(
            "The gap opens when the candidate runs {}. The baseline fails when it is run so, and"
            " the edit that lets the candidate start was not found.",
            _as_given(found.settings, to_candidate=True),
        )
    return None


def _as_given(settings: list[Changed], to_candidate: bool) -> Text:
    """Word the settings as one side has them, such as "without `--overlap`"."""

    def one(changed: Changed) -> Text:
        value = changed.b if to_candidate else changed.a
        if value is None:
            return words("without {}", code(changed.name))
        if changed.kind == "compiled":
            return words(
                "with {} {}", "the candidate's" if to_candidate else "the baseline's", changed.name
            )
        return words(
            "with {}", code(f"{changed.name}={value}" if changed.kind == "variable" else value)
        )

    return joined(list(map(one, settings)))


def _edits_to(sites: list[str], named: Text) -> Text:
    return words("the edits to {}" if len(sites) > 1 else "the edit to {}", named)


def _setting(changed: Changed) -> Text:
    if changed.kind == "compiled":
        return words("the {}, which is not searched inside and counts as one change", changed.name)
    if changed.kind == "argument" and None in (changed.a, changed.b):
        who = "the candidate" if changed.b else "the baseline"
        return words("the argument {}, which only {} has", code(changed.b or changed.a), who)
    a, b = ("not set" if value is None else code(value or '""') for value in (changed.a, changed.b))
    return words("the {} {} (baseline: {}; candidate: {})", changed.kind, code(changed.name), a, b)


def _proofs(found: Answer) -> Iterator[Text]:
    for proof, is_added in ((found.undone, False), (found.added, True)):
        if not proof:
            continue
        side, other = ("baseline", "candidate") if is_added else ("candidate", "baseline")
        if found.settings and not found.sites:
            where = words("In the {} {}", side, _as_given(found.settings, to_candidate=is_added))
            with_needs = f"{{}} and with the {other}'s {{}}"
        else:
            where = words("Added to the baseline" if is_added else "Undone in the candidate")
            with_needs = "{} with what it needs of {}"
        if proof.along_with:
            if proof.fails_alone and not found.sites:
                yield words("{} and with no other change, the run fails.", where)
            where = words(with_needs, where, _few_of(proof.along_with))
        yield words("{}, {}.", where, _effect(found, proof, is_added))


def _effect(found: Answer, proof: Proof, is_added: bool) -> str:
    verbs, gap = (("take away", "give"), "gain") if found.is_gain else (("close", "open"), "gap")
    verb = verbs[is_added]
    does = "takes away" if verb == "take away" else f"{verb}s"
    if proof.outcome == "fails":
        return "the run fails"
    if proof.change is None or proof.share is None:
        if proof.outcome == "shown" and found.on in _WITHOUT_A_SHARE:
            return _WITHOUT_A_SHARE[found.on][is_added != found.is_gain]
        if proof.outcome == "shown" and proof.share is not None:
            return f"it {does} {proof.share:.0%} of the {gap}"
        return f"fresh runs do not show it to {verb} the {gap}"
    measured = (
        f"{_quantity(found)} changes by {_change(proof.change, proof.interval, proof.rounds)}"
    )
    if proof.outcome != "shown":
        return f"{measured}, which does not bear it out"
    return f"{measured}, which {does} {proof.share:.0%} of the {gap}"


def _patch_blocks(found: Answer) -> Blocks:
    if lines := found.diff.splitlines():
        if len(lines) > MOST_DIFF_LINES:
            lines[MOST_DIFF_LINES:] = [f"... and {len(lines) - MOST_DIFF_LINES} more lines"]
        lead = "This undoes it:" if found.causes else "A trial with this undone helped:"
        yield Paragraph("This is the edit, as a patch for the baseline:" if found.is_gain else lead)
        yield Code("\n".join(lines), "diff")


def _described(version: Version) -> Text:
    return joined([code(version.name), version.date, version.subject], " ")


def _change(change: float, interval: tuple[float, float] | None, rounds: int = 0) -> str:
    ends = " to ".join(Share(end).signed for end in interval or ())
    within = f" (95% interval {ends})" if ends else ""
    return Share(change).signed + within + (f" in {rounds} rounds" if rounds else "")


def _few_of(names: list[str]) -> Text:
    return joined(
        [code(name) if name in names else name for name in _some(names, _MOST_NEEDS_NAMED)]
    )


def _some(names: list[str], most: int) -> list[str]:
    left_out = len(names) - most
    return [*names[:most], f"and {left_out} more"] if left_out > 1 else names
