"""Whether the arms still compute the same thing."""

from collections.abc import Sequence
from itertools import chain

from stepdiff.analyze.accuracy import difference
from stepdiff.analyze.accuracy.question import AccuracyQuestion
from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.units import Deviation
from stepdiff.report.blocks import Blocks, Bullets, Figure, Paragraph, Table
from stepdiff.report.charts.curves import loss_chart
from stepdiff.report.labels import Label, arms_in_order, label, reference_in, title, where
from stepdiff.report.sections.numbers import along_the_model, ledger
from stepdiff.report.sections.sets import each_set
from stepdiff.report.text import prose


def accuracy(findings: Findings) -> Blocks:
    printed = [runs for runs in findings.answering("accuracy") if runs.accuracy().numbers]
    yield from each_set(printed, lambda runs: _numbers(findings, runs), lambda runs: [runs])
    sets = [runs for runs in findings.evidence if _pairs(runs)]
    if not sets:
        lacking = "Not measured: that takes fingerprints, or real ranks and a log with the loss."
        yield from [] if printed else [Paragraph(lacking)]
        return
    runs, reference = sets[0], reference_in(sets[0])
    arms = [arm for arm in arms_in_order(runs) if arm != reference]
    others = [(label(findings, runs, arm), runs.compare(reference, arm).accuracy) for arm in arms]
    yield from losses(label(findings, runs, reference), others, where(runs.set))
    yield from each_set(sets, _deviations, lambda runs: [runs])


def _numbers(findings: Findings, runs: Evidence) -> Blocks:
    asked = runs.accuracy()
    yield Paragraph(prose(" ".join(asked.verdict())))
    yield from along_the_model(asked, label(findings, runs, runs.candidate), where(runs.set))
    yield from ledger(asked)
    yield from other_arms(runs)
    yield Bullets([prose(caveat.text) for caveat in asked.caveats()])


def figure(findings: Findings, runs: Evidence) -> Figure | None:
    """Return the main figure of a case that asks about accuracy."""
    a, b = (label(findings, runs, arm) for arm in (runs.baseline, runs.candidate))
    asked, source = runs.accuracy(), where(runs.set)
    drawn = chain(along_the_model(asked, b, source), losses(a, [(b, asked)], source))
    return next((block for block in drawn if isinstance(block, Figure)), None)


def other_arms(runs: Evidence) -> Blocks:
    """Yield each other arm's verdict against the baseline, whose rounding error is known."""
    arms = [arm for arm in arms_in_order(runs) if arm not in (runs.baseline, runs.candidate)]
    found = ((arm, attempt(runs.accuracy, arm, runs.baseline)) for arm in arms)
    rows = [
        [title(runs, arm), asked.answer, prose(next(asked.verdict()))]
        for arm, asked in found
        if asked and asked.numbers
    ]
    if rows:
        yield Table(["Other arms", "Verdict", ""], rows)


def losses(
    reference: Label, others: Sequence[tuple[Label, AccuracyQuestion]], where: str
) -> Blocks:
    found = [
        (arm, asked, asked.logs)
        for arm, asked in others
        if asked.logs and asked.logs.max_loss_deviation is not None
    ]
    if not found:
        return
    worst, asked, most = max(
        found, key=lambda one: ("loss" in one[2].parts, one[2].max_loss_deviation)
    )
    whose = "Every loss" if len(found) > 1 else f"The loss of {worst.title}"
    title = (
        f"{whose} is within {Deviation(most.max_loss_deviation or 0)} of that of {reference.title}"
    )
    if step := most.first_nan.get("loss"):
        title = f"A loss is NaN or missing at step {step}"
    if step := most.parts.get("loss"):
        title = f"The loss of {worst.title} parts from {reference.title} at step {step}"
    sides = [(reference, asked.a), *((arm, asked.b) for arm, asked, _ in found)]
    yield loss_chart([(arm, side.longest) for arm, side in sides if side.longest], title, where)


def _pairs(runs: Evidence) -> list[tuple[str, str]]:
    """Pair each side with the reference, and every other arm with the one that it follows."""
    reference = reference_in(runs)
    sides = (runs.baseline, runs.candidate)
    pairs = [(a, reference if a in sides else runs.followed(a)) for a in arms_in_order(runs)]
    return [(a, b) for a, b in pairs if a != reference and _logs(runs, a, b)]


def _logs(runs: Evidence, arm: str, against: str) -> difference.Deviation | None:
    asked = attempt(runs.accuracy, arm, against)
    return asked.logs if asked else None


def _deviations(runs: Evidence) -> Blocks:
    def row(arm: str, against: str) -> list[object]:
        logs, same = _logs(runs, arm, against), attempt(runs.same_parameters, arm, against)
        is_meant_to_be = runs.arm(arm).role in ("intervention", "control")
        return [
            title(runs, arm),
            title(runs, against),
            attempt(runs.loss_deviation, arm, against),
            attempt(runs.grad_norm_deviation, arm, against),
            attempt(runs.first_grad_norm_deviation, arm, against),
            logs and logs.parts.get("loss"),
            None if same is None or not is_meant_to_be else "bit-identical" if same else "differ",
        ]

    header = ["", "Against", "Loss", "Grad norm", "Grad norm in step 1"]
    header += ["Loss parts at step", "Parameters at the end"]
    steps = next(logs.iterations for pair in _pairs(runs) if (logs := _logs(runs, *pair)))
    yield Table(
        header,
        [row(*pair) for pair in _pairs(runs)],
        note=f"The largest relative deviation in {steps} steps. The loss is as logged; grad norms"
        f" are at full precision where step 1's is given. {where(runs.set)}",
    )
