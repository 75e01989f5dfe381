import pytest
from toy import make_project

from stepdiff.case import load_case
from stepdiff.records.errors import InputError

CASE = 'script = "train.py"\n[arms.baseline]\n[arms.candidate]\n'


def settings_of(tmp_path, text):
    return load_case(make_project(tmp_path, CASE + text).cases / "toy").settings


def test_the_full_arguments_are_checked_unless_declined_or_for_another_script(tmp_path):
    text = """
        [settings.small]
        [settings.declined]
        check_full_args = false
        [settings.smaller]
        extends = "declined"
        [settings.other]
        script = "train.py"
    """
    checking = [name for name, one in settings_of(tmp_path, text).items() if one.check_full_args]
    assert checking == ["full", "small"]


def test_a_fallback_must_stand_above_so_that_none_leads_in_a_circle(tmp_path):
    with pytest.raises(InputError, match=r"settings\.small\.fallback"):
        settings_of(tmp_path, '[settings.small]\nfallback = "small"')
