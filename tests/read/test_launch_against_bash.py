"""Scripts that these tests write are given to bash, with a torchrun that only prints."""

import os
import random
import shutil
import subprocess

import pytest

from stepdiff.read.launch import read_launch
from stepdiff.records.launch import parse_flags

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")

SCRIPTS = 300
RUN = 'torchrun train.py --a "$A" --b "$B" --c "$C"'
# In each, V and W stand for variables, N for a number, T for a test and S for statements.
STATEMENTS = [
    *["V=N", "V=$W", "V=$((W + N))", "V+=N", "export V=N", "export V", "export -n V"] * 2,
    *["V=N W=$V", "export V=N W=$V", "V=N true", "V=N W=N env >/dev/null", "unset V", ": ${V:=N}"],
    *["V=${W:-N}", "V=${W-N}", "V=${W:+N}", "V=$(echo $W)", "V=$(echo ${W:=N})", "V=$(seq N N)"],
    *["((V++))", "((V += N))", "((++V))", "let V=N W=N", "V=$((W++))", "V=$((W = N))", "V=${#W}"],
    *["declare V=N", "declare -i V", "declare -g V=N", "declare -x V", 'export "V=N"', "set -a"],
    *["printf -v V %d N", "read V <<< N", "echo N | read V", "read V W < <(echo N N)", "eval V=N"],
    *["set -- N N", "shift", "V=$1", "V=${2:-N}", "V=$#", "L=(N N)", "L+=(N)", "V=${L[1]}"],
    *["V=${#L[@]}", "V=N 2>/dev/null", "mapfile -t L < <(seq N)", "V=N eval 'W=$V'", "time V=N"],
    *["bash -c 'V=N'", "f", "f N", "V=N f", "f | cat", "V=$(f)", "V=N & wait"],
]
BLOCKS = [
    *["( S )", "{ S; }", "{ S; } | cat", "{ S; } > /dev/null", "T && V=N", "T || { S; }"],
    *["T && V=N || W=N", "T && V=N && echo 2>&1 | cat", "if T; then S; fi", "( S; exit; S )"],
    *["if T; then S; elif T; then S; else S; fi", "if T && T; then S; else S; fi"],
    *["case $V in 1|2) S;; 3) S;& 4*) S;;& *) S;; esac", "case $(seq N N) in 1) S;; esac"],
    *["g() { local V=N; S; }; g", "g() { local V; T && return; S; }; g N", "T && f() { V=N; }"],
    *["g() { T && local V; S; V=N; }; g", "g() ( S ); g", "g() { T; }; g && V=N"],
]
LOOPS = [
    *["for V in N N; do S; done", "for V in {1..3}; do S; done", "for V; do S; done"],
    *["for i in $(seq N); do S; done", "for ((I = 0; I < N; I++)); do S; done"],
    *["I=0; while ((I++ < N)); do S; done", "I=0; until [ $I -ge N ]; do I=$((I+1)); S; done"],
    *["seq N | while read V; do S; done", "while read V; do S; done < <(seq N)"],
    *["for i in 1 2; do T && continue; S; T && break; S; done", "while :; do S; break; done"],
    *["for i in 1 2; do for j in 1 2; do T && break 2; S; done; S; done"],
]
TESTS = [
    *["[ $V = N ]", '[ "$V" != N ]', "[ $V != N ]", "[[ $V -gt N ]]", '[ "$V" -lt N ]', "true"],
    *['[ -z "$V" ]', "[ -n $V ]", "[[ $V == N* ]]", '[[ $V == "N*" ]]', "((V > N))", "false"],
    *["[ -d / ]", "[ -d /none ]", "grep -q x /dev/null", "! [ $V ]", '[ ! "$V" -eq N ]'],
]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def filled(self, template, depth):
        choose = self.random.choice
        same = {"V": choose("ABC"), "W": choose("ABC"), "I": f"i{depth}"}
        makers = {
            "N": lambda: choose("12345"),
            "T": lambda: self.filled(choose(TESTS), depth),
            "S": lambda: self.statements(depth + 1),
        }
        return "".join(makers[c]() if c in makers else same.get(c, c) for c in template)

    def statements(self, depth, count=2):
        kinds = [STATEMENTS, STATEMENTS, BLOCKS, BLOCKS, LOOPS] if depth < 2 else [STATEMENTS]
        templates = [self.random.choice(self.random.choice(kinds)) for _ in range(count)]
        return self.random.choice(["; ", "\n"]).join(self.filled(one, depth) for one in templates)

    def script(self):
        function = self.filled("f() { local V=N; W=$((V + 1)); }", 0)
        start = self.random.choice([RUN, RUN, f"A=9 {RUN}", f"bash -c '{RUN}'", f"{RUN} | cat"])
        return f"#!/bin/bash\nA=1 B=2 C=3\n{function}\n{self.statements(0, 3)}\n{start}\n"


@pytest.fixture
def both(tmp_path):
    """What bash passes, and what the reader makes of the script."""
    (tmp_path / "torchrun").write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    (tmp_path / "torchrun").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}"}

    def run(script):
        (tmp_path / "run.sh").write_text(script)
        done = subprocess.run(
            ["bash", "run.sh"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return parse_flags(done.stdout.split("\0")[1:-1]), read_launch(tmp_path / "run.sh")

    return run


def test_a_random_script_gives_what_bash_gives_or_says_unresolved(both):
    resolved = 0
    for seed in range(SCRIPTS):
        script = Writer(seed).script()
        passed, launch = both(script)
        assert not any("valid" in note for note in launch.notes), script
        for flag, value in passed.items():
            if "$" in launch.arguments[flag]:
                assert launch.unresolved, script
            else:
                assert launch.arguments[flag] == value, script
                resolved += 1
    assert resolved > 3 * SCRIPTS / 2  # "unresolved" alone would pass the rest


@pytest.mark.parametrize(
    "script",
    [
        "A=1; f() { local A=2; g; }; g() { B=$A; A=3; }; f; C=$A",
        "A=1; (A=2); A=3 env >/dev/null; echo | A=4; B=$A; A=5 & C=$A",
        "A=8; while [ $A -lt 100 ]; do A=$((A*2)); done; for i in {1..3}; do B+=$i; done; C=$i",
        'A=1; export A=2 B=$A; f() { [ $1 = x ] && return; C=$1; }; f y; f x; echo "$C" >&2',
        "set -- --tp 2 x; while [[ $# -gt 0 ]]; do case $1 in --tp) A=$2; shift 2;;"
        " *) B=$1; shift;; esac; done; C=$#",
        'M=a/b; A=${M//\\//_}; L=(x y z); B="${L[*]:1}"; IFS=,; C="${L[*]}"',
        "A=1 B=2\nif true; then declare C=3; fi\nB=4 L=(\nx=1\n)\nfor i in 5; do A=$i; done",
        "A=1 B=1 C=1; [ x = '*' ] && A=2; [ -n $NONE ] && B=2; unset C; C=${C-3}",
        f"A=1 B=1 C=1; if true; then {RUN}; exit; fi; A=2",
        "A=1 B=1; export C=1; [ -d none ] && { A=2; exit 1; }; cd / && B=2",
    ],
)
def test_these_are_resolved_as_bash_does(both, script):
    passed, launch = both(f"{script}\n{RUN}\n")
    assert len(passed) == 3
    assert (launch.arguments, launch.unresolved, launch.notes) == (passed, [], [])


@pytest.mark.parametrize(
    "script",
    [
        "for ((i = 0; i < 4; i++)); do A=$((A + 2)); done",
        "for i in $(seq 3); do A=$((A + 1)); done",
        "for file in /*; do A=$((A + 1)); done",
        "while read -r line; do A=$line; done <<< 7",
        "grep -q x /dev/null || A=2",
        "cd /none 2>/dev/null || A=2",
        "declare -i A; A=2*3",
        "f() { local -n out=$1; out=2; }; f A",
        "declare -A sizes=([small]=2); A=${sizes[small]}",
        "eval \"$(printf 'A=%d' 2)\"",
        "files=(/*); A=${#files[@]}",
        "IFS=,; S=2,3; L=($S); A=${L[0]}",
        "A=$((-2**2))",
        "[[ x7 =~ ([0-9]) ]]; A=${BASH_REMATCH[1]}",
        "set -- -a 2; while getopts a: option; do A=$OPTARG; done",
    ],
)
def test_these_are_named_as_unresolved(both, script):
    passed, launch = both(f"A=1 B=2 C=3\n{script}\n{RUN}\n")
    assert passed["a"] != "1"
    assert launch.arguments == {"a": f"${{{launch.unresolved[0]}}}", "b": "2", "c": "3"}
