from stepdiff.search.commits.source_diff import SHORT_DIFF_LINES, source_change

SOURCE = """\
SIZE = 1

class Pool:
    def allocate(self):
        return [0] * SIZE

class Arena:
    @staticmethod
    def allocate():
        return []

def step():
    return Pool().allocate()
"""
SITES = ["net.py:allocate", "net.py:step"]


def change(tmp_path, old, new, extra=""):
    for side, text in (("a", SOURCE), ("b", SOURCE.replace(old, new) + extra)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "net.py").write_text(text)
        (tmp_path / side / "same.py").write_text(SOURCE)
    return source_change(tmp_path / "a", tmp_path / "b", SITES)


def test_only_the_blamed_function_is_shown_with_the_lines_of_its_file(tmp_path):
    found = change(tmp_path, "return []", "return [1]", extra="OTHER = 2\n")
    assert (found.files, found.edited) == (["net.py"], "net.py:allocate")
    assert found.diff == (
        "--- a/net.py\n+++ b/net.py\n@@ -8,3 +8,3 @@ Arena.allocate\n"
        "     @staticmethod\n     def allocate():\n"
        "-        return []\n+        return [1]\n"
    )
    assert found.warnings[0].endswith("Only Arena.allocate changed.")


def test_an_unchanged_function_gives_way_to_its_caller(tmp_path):
    found = change(tmp_path, "Pool().allocate()", "Pool().allocate() * 2")
    assert found.edited == "net.py:step" and "SIZE" not in found.diff and not found.warnings


def test_an_edit_off_the_call_path_is_shown_if_short(tmp_path):
    found = change(tmp_path, "SIZE = 1", "SIZE = 9")
    assert found.edited == "" and "-SIZE = 1\n+SIZE = 9\n" in found.diff


def test_a_long_edit_that_does_not_parse_is_only_named(tmp_path):
    found = change(tmp_path, "SIZE = 1", "SIZE = (", extra="x = 1\n" * SHORT_DIFF_LINES)
    assert (found.files, found.diff) == (["net.py"], "")
