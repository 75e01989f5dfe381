"""What to do about a case: the patches that were measured to help, or else the next step."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.interventions import Effect, added_patches, effects, fixes, interventions
from stepdiff.analyze.question import Question
from stepdiff.case.recipe import drop_flags, patch_diff
from stepdiff.records.run import Run
from stepdiff.records.secrets import redact
from stepdiff.records.wording import counted
from stepdiff.report.blocks import Blocks, Code, Fold, Paragraph, Table, small
from stepdiff.report.commands import apply_command, explain_command, in_project, report_command
from stepdiff.report.labels import title, where
from stepdiff.report.outline.subject import Length
from stepdiff.report.text import Text, code, joined, link, words

MOST_NAMED, MOST_DIFF_LINES = 3, 40
_MEGATRON_FILES = "https://github.com/NVIDIA/Megatron-LM/blob"


def patches(runs: Evidence, every_set: Sequence[Evidence], length: Length) -> Blocks:
    """Yield the patches that help. The report has every fix, and the shorter lengths the best."""
    for fix in fixes(runs) if length == "report" else fixes(runs)[:1]:
        files = added_patches(runs, fix.arm)
        effect = effect_in_words(runs, fix)
        if length == "comment":  # its readers do not have the project's folder
            yield Paragraph(words("{}: {}.", effect, joined(code(file.stem) for file in files)))
            continue
        if length == "summary":  # the advice has said what it does
            yield Paragraph("To apply the fix:")
        else:
            yield from _in_full(runs, every_set, fix, files)
        trees = [tree.name for tree in runs.arm(fix.arm).versions]
        tree = trees[0] if len(trees) == 1 else "checkout" if trees else "megatron"
        yield Code(apply_command(runs.case, files, runs.version(fix.arm), tree), "sh")
    troubled = defaultdict(list)
    for arm in interventions(runs):
        run = attempt(runs.last_run, arm.name)
        for trouble in _troubles(run) if run else ():
            troubled[runs.version(arm.name), trouble].append(code(arm.name))
    for (version, trouble), arms in troubled.items():
        yield Paragraph(words("{} on {}: {}.", joined(arms), version, trouble), "warning")


def advice(findings: Findings, comparison: Comparison) -> Text:
    """Say in one sentence what the reader should do next."""
    case, lead = findings.case, next(iter(findings.answering()), None)
    for side in (side for side in comparison.adaptations if side.side == "B"):
        flags = joined(code(one.flag) for one in side.refusals)
        if side.launch:
            return words("Take the new launch line, which differs in {}.", flags)
        return words("Decide what replaces {}, and check again.", flags)
    wrong = [name for name in comparison.covered if comparison.ask(name).is_worse]
    if lead and case.question in wrong:
        for fix in fixes(lead)[:1]:
            return words("Apply the fix. {}{}.", effect_in_words(lead, fix), _price(lead, fix))
        own = (e for e in effects(lead) if e.direction == "down" and e.against == lead.candidate)
        for best in sorted(own, key=lambda effect: effect.delta)[:1]:
            what = _what_changes(lead.ask(best.arm))
            return words("Do as the arm {} does: it changes {}.", code(best.arm), what)
    answers = (one.culprit for one in findings.culprits)
    proved = {one.on for one in answers if one.confirmed and not one.is_gain}
    for name in sorted(wrong, key=lambda name: (name in proved, name != case.question)):
        command = code(explain_command(case, findings.request, name))
        if name in proved:
            return words("Undo the cause that {} has confirmed.", command)
        return words("Run {} to find the edit that is to blame.", command)
    again = code(report_command(case, findings.request))
    sides = (comparison.a, comparison.b) if case.command else ()
    for name, run in ((one.name, run) for one in sides for run in one.runs if not run.ok):
        error = code(run.error or run.status)
        return words("Mend {} first, or name another version: it fails with {}.", name, error)
    if not lead:
        return words("This is undecided. Measure both sides: {}.", again)
    if case.question == "time" and lead.ask().direction == "unsure":
        return words("This is undecided. Measure more rounds, or on a quieter machine: {}.", again)
    asked = [one for one in comparison.questions if one.difference and case.asks_everything]
    if gaps := list(dict.fromkeys(gap for one in (lead.ask(), *asked) for gap in one.covered.gaps)):
        return words("Do not rely on this yet: {}.", joined(gaps, "; "))
    if lead.ask().direction == "unsure":
        return words("This is undecided. These runs show neither a fault nor that there is none.")
    return words("Nothing needs mending, as far as these runs tested.")


def _what_changes(asked: Question) -> str:
    return f"{asked.in_a_sentence} by {asked.change_in_words}"


def _price(runs: Evidence, fix: Effect) -> str:
    """Name the other cost, if the same runs show that the fix raises it."""
    asked = attempt(runs.ask, fix.arm, "", "memory" if runs.case.question == "time" else "time")
    if asked and asked.direction == "up":
        return f", and {_what_changes(asked)}"
    return ""


def _in_full(
    runs: Evidence, every_set: Sequence[Evidence], fix: Effect, files: list[Path]
) -> Blocks:
    names = [link(code(file.stem), in_project(runs.case, file)) for file in files]
    if len(files) > MOST_NAMED:
        yield Paragraph(words("{}.", effect_in_words(runs, fix)))
        yield Fold(f"The {len(files)} patches", [_table_of_patches(runs, every_set, files, names)])
        return
    yield Paragraph(words("{}: {}.", effect_in_words(runs, fix), joined(names)))
    if len(files) == 1 and (diff := list(_diff(files[0], runs.last_run(fix.against)))):
        yield Fold("The patch", diff)


def _table_of_patches(
    runs: Evidence, every_set: Sequence[Evidence], files: list[Path], names: list[Text]
) -> Table:
    """List the patches. One may have been tried alone in another setting of the same world."""
    alone: dict[Path, str] = {}
    sources = {where(runs.set): None}
    for one in (runs, *(other for other in every_set if other.set.world == runs.set.world)):
        for arm in interventions(one):
            asked = attempt(one.ask, arm.name)
            own = added_patches(one, arm.name) if asked else []
            if asked and len(own) == 1 and own[0] in files and own[0] not in alone:
                alone[own[0]] = asked.change_in_words
                sources[where(one.set)] = None
    rows = []
    for file, name in zip(files, names, strict=True):
        text = _changes(file)
        added, removed = (len(re.findall(rf"(?m)^{s}(?!{s}{s} )", text)) for s in (r"\+", "-"))
        rows.append([name, added, removed, alone.get(file, "not measured")])
    return Table(
        ["Patch", "Lines added", "Lines removed", f"{runs.ask().quantity} with it alone"],
        rows,
        note=" ".join(sources),
    )


def _changes(patch: Path) -> str:
    """Return a patch's diff, without the message before it and git's signature after it."""
    return patch_diff(patch).decode("utf-8", "replace").partition("\n-- \n")[0]


def _diff(patch: Path, unpatched: Run) -> Blocks:
    """Show a short patch, with a link to the first line that it changes in a released Megatron."""
    text = _changes(patch)
    first = re.search(r"(?m)^--- a/(\S+).*\n\+\+\+ .*\n@@ -(\d+)", text)
    if first and text.count("\n", first.start()) <= MOST_DIFF_LINES:
        yield Code(text[first.start() :], "diff")
        if (source := unpatched.megatron).release and source.commit:
            url = f"{_MEGATRON_FILES}/{source.commit}/{first[1]}#L{first[2]}"
            yield small(link(f"These lines in {source.release}", url))


def _troubles(run: Run) -> Iterator[str]:
    states = Counter(patch.state for patch in run.patches)
    for state, number in sorted(states.items()):
        if state != "applied":
            yield f"{number} of its {counted(states.total(), 'patch')} left out ({state})"
    if states["applied"] and not run.ok:
        yield f"its patches applied, but the run failed ({run.status})"


def effect_in_words(runs: Evidence, fix: Effect) -> Text:
    what, number = _what_changes(runs.ask(fix.arm)), len(added_patches(runs, fix.arm))
    these = "this patch changes" if number == 1 else f"these {number} patches together change"
    own, followed = runs.arm(fix.arm), runs.arm(fix.against)
    dropped = own.without[len(followed.without) :]
    added = own.args[len(drop_flags(followed.args, dropped)) :]
    changes = [
        words("{} {}", code(shlex.join(redact(args))), how)
        for args, how in ((dropped, "removed"), (added, "added"))
        if args
    ]
    flags = words(" with {},", joined(changes, " and ")) if changes else ""
    return words("On {},{} {} {}", title(runs, fix.against), flags, these, what)
