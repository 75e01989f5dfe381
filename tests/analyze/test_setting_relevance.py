"""Which of many differing settings are shown."""

from stepdiff.analyze.settings.difference import ConfigRow
from stepdiff.analyze.settings.relevance import most_telling


def test_a_class_that_one_version_lacks_does_not_bury_a_changed_default():
    new_class = [ConfigRow(f"AdamConfig.fp8_{n}", None, "1", "built") for n in range(30)]
    changed = ConfigRow("DdpConfig.bucket_size", "40000000", "None", "built")
    flag = ConfigRow("overlap-grad-reduce", True, None, "given")
    assert most_telling([*new_class, changed, flag], 20, has_commands=True) == [changed, flag]
