"""Installs the workarounds that some upstream versions need in order to run here."""

from stepdiff.probe import missing
from stepdiff.probe.facts import token_budget
from stepdiff.probe.plan import Plan
from stepdiff.probe.workarounds import core, small_model, training


def install(plan: Plan) -> None:
    core.install(plan)
    training.install(plan)
    missing.install(plan)
    token_budget.install(plan)
    if plan.devices == "none":
        small_model.install(plan)
