"""A case: one question, its workload and its arms.

It turns case.toml and the user's parameters into arms and settings. Start at load.py.
"""

# ruff: noqa: F401
from stepdiff.case.load import load_case
from stepdiff.case.model import Arm, Case, Setting
from stepdiff.case.project import Project, find_project
from stepdiff.case.recipe import arm_args, current_runs, is_run_of
from stepdiff.case.request import Request, Selection, named_span, parse_request, requested_cases
