"""A made-up secret is planted all over the inputs, and is then sought in every output."""

import gzip
import json
import os
import random
import shlex

import pytest
from lab import Lab, recording, skip_drawing
from logs import training_log, write, write_run_folder
from planting import files_that_show, forget, planted, shown

import stepdiff
from stepdiff.cli import main
from stepdiff.measure.archive import pack_runs
from stepdiff.records.run import load_runs


@pytest.fixture
def printed(capfd):
    def run(*words, status=0):
        forget()
        returned = main(list(map(str, words)))
        text = "".join(capfd.readouterr())
        assert returned == status, text
        return text

    return run


@pytest.mark.parametrize("seed", range(2))
def test_in_a_users_files(seed, tmp_path, monkeypatch, printed):
    skip_drawing(monkeypatch)
    secrets = planted(random.Random(seed), monkeypatch)
    values = {f"X{number}": text for number, text in enumerate(secrets.values())}
    flags = [f"--{name}={text}" for name, text in values.items()]
    exports = "".join(f"export NCCL_{name}={shlex.quote(text)}\n" for name, text in values.items())
    a, b, old = tmp_path / "a", tmp_path / "b", tmp_path / "old"
    write(a / "run.sh", "torchrun t.py --num-layers 1")
    write(a / "train.log", training_log(num_layers=1))
    write(b / "run.sh", f"{exports}torchrun t.py --num-layers 2 {shlex.join(flags)}")
    write(b / "train.log", training_log(ms=120, **{n.lower(): v for n, v in values.items()}))
    write(b / "recipe.yaml", f"num_layers: 2\nlogger: {json.dumps(values)}\n")
    recording().write(a / "trace.json")
    recording(1000, "mini/a.py:PLANTED").write(trace := b / "trace.json")
    write(trace, trace.read_text().replace("PLANTED", json.dumps(values["X0"])[1:-1]))
    for name, text in values.items():
        stored = {"args": flags, "env": values, "built": values, "error": text}
        write_run_folder(old / name, training_log(), status="crashed", **stored)
    write_run_folder(old / "fine", training_log(), args=flags, env=values)

    outputs = [printed("compare", a, b, "--report", tmp_path / "report")]
    assert "(redacted)" in outputs[0]
    for form in ([], ["--json"], ["--markdown"]):
        outputs += [printed("compare", a, side, *form) for side in (b, old)]
    outputs += [printed("read", file, *form) for file in b.iterdir() for form in ([], ["--json"])]
    outputs += [printed("read", tmp_path / text, status=2) for text in values.values()]
    forget()
    outputs += [repr(stepdiff.read_file(b / "run.sh")), repr(stepdiff.compare(a, old))]
    assert [(secrets[one], output) for output in outputs for one in shown(secrets, output)] == []
    assert files_that_show(secrets, tmp_path / "report") == []


def test_in_a_case_and_in_runs_that_an_earlier_release_stored(tmp_path, monkeypatch, printed):
    skip_drawing(monkeypatch)
    secrets = planted(random.Random(2), monkeypatch)
    known, texts = os.environ["WANDB_API_KEY"], list(secrets.values())
    lab = Lab(tmp_path, "memory", more_toml='[arms.other]\nlabel = "PLANTED"\nargs = ["PLANTED"]\n')
    lab.write("fix.patch", f"--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+login('{known}')\n")
    lab.big({"old": 0, "fixed": 0}, local=True)
    lab.big({"new": 500}, site=f"mini/a.py:{known}", local=True, built={"Config.to": "PLANTED"})
    failed = lab.add("other", "timing", local=True, status="crashed", error="PLANTED")
    write(failed / "train.log", "\n".join(texts))
    (failed / "train.node1.log.gz").write_bytes(gzip.compress("\n".join(texts).encode()))
    for file in [lab.folder / "case.toml", *lab.project.local.rglob("run.json")]:
        write(file, file.read_text().replace("PLANTED", json.dumps(" ".join(texts))[1:-1]))
    monkeypatch.chdir(tmp_path)
    (out := tmp_path / "out").mkdir()

    outputs = [printed("keep")]
    forget()
    pack_runs(load_runs(lab.project.local / "toy"), out / "runs.tar.gz")
    for form in (["--report", out], ["--json"], ["--markdown"]):
        outputs.append(printed("check", "toy", "--world", "recorded", *form))
    forget()
    found = stepdiff.explore("toy", world="recorded")
    frames = found.arms, found.config, found.memory_ledger, found.callers()
    outputs += [*(frame.to_csv() for frame in frames), found.section("memory")._repr_html_()]

    assert [(secrets[one], output) for output in outputs for one in shown(secrets, output)] == []
    assert files_that_show(secrets, out, lab.project.data / "toy") == []
    assert len(load_runs(lab.project.data / "toy")) == 4 and lab.findings().other_runs == 0


def test_in_a_draft_and_in_errors(tmp_path, monkeypatch, printed, capfd):
    secrets = planted(random.Random(3), monkeypatch)
    values = {f"X{number}": text for number, text in enumerate(secrets.values())}
    exports = "".join(f"export {name}={shlex.quote(text)}\n" for name, text in values.items())
    flags = shlex.join(f"--{name}={text}" for name, text in values.items())
    script = write(tmp_path / "run.sh", f"{exports}torchrun t.py {flags}")
    url = next(text for text in values.values() if "x-access-token" in text)
    outputs = [printed("new", tmp_path / "new", "--script", script, "--candidate", f"{url}@fix")]

    def crash(_):
        raise ValueError(*values.values())

    monkeypatch.setattr("stepdiff.read.kind.read_file", crash)
    outputs.append(printed("read", script, status=70))
    with pytest.raises(SystemExit):
        printed("read", script, *values.values())
    outputs.append(capfd.readouterr().err)
    assert "ValueError" in outputs[1] and "unrecognized arguments" in outputs[2]
    assert [(secrets[one], output) for output in outputs for one in shown(secrets, output)] == []
    assert files_that_show(secrets, tmp_path / "new/cases/run") == []


def test_sides_that_differ_only_in_a_secret_are_not_called_alike(tmp_path, printed):
    a, b = (
        write(
            tmp_path / f"{name}.sh", f"torchrun t.py --num-layers 1 --data 'https://h/d?set={name}'"
        )
        for name in "ab"
    )
    hidden = "https://h/d?(redacted)"
    rows = json.loads(printed("compare", a, b, "--json"))["config"]
    assert [(row["name"], row["a"], row["b"]) for row in rows] == [("data", hidden, hidden)]

    for name in "ab":
        write_run_folder(tmp_path / name / "1", training_log(), args=["--data", hidden])
    assert "not compared: data" in " ".join(
        printed("compare", tmp_path / "a", tmp_path / "b").split()
    )


def test_a_comment_keeps_pull_requests_and_choices_but_no_rare_word(tmp_path, printed):
    for name, ref, owner, kind in [
        ("a", "main", "annika", "mock"),
        ("b", "pull/5102/head", "zoltan", "real"),
    ]:
        args = ["--billed-to", owner, "--kind", kind, "--optimizer", f"sophia_{name}"]
        write_run_folder(
            tmp_path / name / "1", training_log(), args=args, megatron={"requested": ref}
        )
    text = printed("compare", tmp_path / "a", tmp_path / "b", "--markdown")
    assert "| main | pull/5102/head |" in text and "| mock | real |" in text and "sophia_b" in text
    assert "annika" not in text and "zoltan" not in text
