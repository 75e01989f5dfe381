"""Whether the arms still compute the same thing."""

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.findings import Findings
from stepdiff.analyze.readings import attempt
from stepdiff.report.charts.curves import loss_chart
from stepdiff.report.labels import arms_in_order, label, place, title, where
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import details, md, paragraphs, small, table


def accuracy(findings: Findings, sheet: Sheet) -> Markup:
    sets = [runs for runs in findings.evidence if _pairs(runs)]
    if not sets:
        return md("Not measured: that takes real ranks and a log with the loss in it.")
    lead, *others = sets
    is_open = [runs for runs in others if runs.on_gpu and _has_hashes(runs)][:1]
    return paragraphs(
        _curves(lead, sheet),
        *map(_deviations, [lead, *is_open]),
        *(
            details(f"The same in {place(runs.set)}", _deviations(runs))
            for runs in others
            if runs not in is_open
        ),
    )


def reference_in(runs: Evidence) -> str:
    """The arm without FSDP if it ran, else the baseline."""
    references = (arm.name for arm in runs.case.arms.values() if arm.role == "reference")
    return next((arm for arm in references if attempt(runs.read.losses, arm)), runs.baseline)


def _pairs(runs: Evidence) -> list[tuple[str, str]]:
    """The sides against the reference, and every other arm against the one that it follows."""
    reference = reference_in(runs)
    sides = (runs.baseline, runs.candidate)
    pairs = [(a, reference if a in sides else runs.followed(a)) for a in arms_in_order(runs)]
    return [
        (a, b) for a, b in pairs if a != reference and attempt(runs.deviation, a, b) is not None
    ]


def _has_hashes(runs: Evidence) -> bool:
    return any(attempt(runs.same_parameters, *pair) is not None for pair in _pairs(runs))


def _curves(runs: Evidence, sheet: Sheet) -> Markup | None:
    reference = reference_in(runs)
    deviations = {
        arm: deviation
        for arm in arms_in_order(runs)
        if arm != reference
        and (deviation := attempt(runs.loss_deviation, arm, reference)) is not None
    }
    if not deviations:
        return None
    arms = [(label(runs, arm), runs.read.losses(arm)) for arm in (reference, *deviations)]
    title = f"Every arm's loss is within {max(deviations.values())} of {runs.title(reference)}"
    if strays := [arm for arm in deviations if runs.deviation(arm, reference).first_divergence]:
        worst = max(strays, key=deviations.__getitem__)
        step = runs.deviation(worst, reference).first_divergence
        title = f"The loss of {runs.title(worst)} parts from {runs.title(reference)} at step {step}"
    return sheet.figure("loss", loss_chart(arms, title, where(runs.set)))


def _deviations(runs: Evidence) -> Markup:
    def row(arm: str, against: str) -> list[object]:
        same = attempt(runs.same_parameters, arm, against)
        is_meant_to_be = runs.case.arms[arm].role in ("intervention", "control")
        return [
            title(runs, arm),
            title(runs, against),
            attempt(runs.loss_deviation, arm, against),
            attempt(runs.grad_norm_deviation, arm, against),
            attempt(runs.first_grad_norm_deviation, arm, against),
            runs.deviation(arm, against).first_divergence,
            None if same is None or not is_meant_to_be else "bit-identical" if same else "differ",
        ]

    header = ["Arm", "Against", "Loss", "Grad norm", "Grad norm in step 1"]
    header += ["Loss parts at step", "Parameters at the end"]
    steps = runs.deviation(*_pairs(runs)[0]).iterations
    return paragraphs(
        table(header, (row(*pair) for pair in _pairs(runs))),
        small(
            f"The largest relative deviation in {steps} steps. The loss is as logged; grad norms"
            f" are at full precision where step 1's is given. {where(runs.set)}"
        ),
    )
