import pytest
from logs import write

from stepdiff.read.launch import read_launch
from stepdiff.records.errors import InputError

RUN = "torchrun --nproc_per_node 8 pretrain_gpt.py"


@pytest.fixture
def read(tmp_path):
    return lambda script: read_launch(write(tmp_path / "run.sh", script.replace("RUN", RUN)))


# Each expected value is what bash passes.
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            "RUN --a 1 --b --c=x --d 1 2 --e -3 --a 5",
            {"a": "5", "b": True, "c": "x", "d": ["1", "2"], "e": "-3"},
        ),
        ('A="\n --x 1 \\\n --y"\nA+=" --z 2"\nRUN $A', {"x": "1", "y": True, "z": "2"}),
        (
            'A=(--x "a b" # no\n #--off\n)\nA+=(--y "")\nRUN "${A[@]}" --n ${#A[@]}',
            {"x": "a b", "y": "", "n": "4"},
        ),
        (
            ": ${A:=5}\nB=${B:-${C:-7}}\nRUN --a $A --b $B ${D:+--no} --e ${1:-x}",
            {"a": "5", "b": "7", "e": "x"},
        ),
        (
            "N=8 M=${M:-$((N*2))}\n((N+=1))\nRUN --a $((M/3)) $((-7/2)) $(expr $N + 1) $((N?1:0))",
            {"a": ["5", "-3", "10", "1"]},
        ),
        ('A=1\nRUN --a \'$A\' "\\$A" "$A $A" a\\ b', {"a": ["$A", "$A", "1 1", "a b"]}),
        (
            "P=/a/b.c\nRUN --a ${P##*/} ${P%.*} ${P/b/x} ${P:1:1}",
            {"a": ["b.c", "/a/b", "/a/x.c", "a"]},
        ),
        ("S=7B\ncase $S in 1B) H=1;; 7B|8B) H=2;; *) H=3;; esac\nRUN --h $H", {"h": "2"}),
        (
            'S=2\nif [ $S = 1 ]; then H=1; elif [[ $S -gt 1 && -z "$X" ]]; then H=2;'
            " else H=3; fi\nRUN --h $H",
            {"h": "2"},
        ),
        ('ON=false\n$ON && A=--on\n[ -n "$X" ] || B=--b\nRUN ${A:-} $B', {"b": True}),
        ('go() { local n=$1; shift; RUN --n $n "$@"; }\ngo 3 --k', {"n": "3", "k": True}),
        ('for i in 1 2; do D="${D:-} d$i"; done\nRUN --data-path $D', {"data-path": ["d1", "d2"]}),
        ('C="RUN --a 1"\necho $C --no\neval $C 2>&1 | tee log', {"a": "1"}),
        ('C="RUN --a 1"\nsrun --mpi=pmix bash -c "cd /x; $C --b"', {"a": "1", "b": True}),
        ("N=2\nsbatch <<EOF\nsrun RUN --a $N\nEOF\n", {"a": "2"}),
        ("A=$(cat <<EOF\n--x 1\nEOF\n)\nRUN $A > log --y", {"x": "1", "y": True}),
        ("python -m torch.distributed.run --nnodes 1 -m pkg.train --a 1", {"a": "1"}),
        (
            "python prepare.py --n 1\npython train.py model.layers=4 --a 1",
            {"model.layers": "4", "a": "1"},
        ),
        ('G=" \\\n --a 1 \\\n "\nC=" \\\n --b 2 \\\n $G \\\n "\nRUN $C', {"a": "1", "b": "2"}),
        ("W=w M=m\nD=$W/x/$M/y\nRUN --d $D ${W}/x/$M/y", {"d": ["w/x/m/y", "w/x/m/y"]}),
        ("export C='--a 1'\nsrun bash -c 'RUN $C' 2>&1 | tee log", {"a": "1"}),
        ('IFS=, read -r T P <<< "2,4"\nRUN --t $T --p $P', {"t": "2", "p": "4"}),
        ("read -r -d '' A <<'EOF'\n--x $1 it's\nEOF\nRUN $A", {"x": ["$1", "it's"]}),
        (
            'cat > c.json <<EOF\n{"a": "it\'s ("}\nEOF\nRUN --a "$(echo ")")" a#b',
            {"a": [")", "a#b"]},
        ),
        ("S=7B-x\nif [[ $S =~ 7B && ! ( 1 -gt 2 ) ]]; then H=2; fi\nRUN --h $H", {"h": "2"}),
        ('E=()\nRUN --a "${E[@]}" --b "${X:+x}" --c [1,2]', {"a": True, "b": "", "c": "[1,2]"}),
        ("RUN --recipe r model.n=4 --set n=5", {"recipe": "r", "model.n": "4", "set": "n=5"}),
        ("RUN --a 1 \\\n `# why` \\\n --b 2", {"a": "1", "b": "2"}),
    ],
)
def test_arguments_are_those_that_bash_would_pass(read, script, expected):
    launch = read(script)
    assert (launch.arguments, launch.unresolved, launch.notes) == (expected, [], [])


def test_a_script_pasted_into_a_bug_report(read):
    launch = read("It's slow:\n```bash\n$ RUN \\ \n  --save <your folder> \\\n  --bf16\n```\nWhy?")
    assert launch.arguments == {"save": "<your folder>", "bf16": True}
    assert "backslash and a space" in launch.notes[0]
    assert read("It's slow.\nRUN --a 1\nI don't know why").arguments == {"a": "1"}


def test_a_quote_that_never_closes_is_pointed_out(read):
    assert "not valid shell" in read('RUN --a 1\nB="x').notes[0]


def test_what_cannot_be_resolved_is_named(read):
    launch = read(
        "CKPT=$1\nNOW=$(date +%s)\nUNUSED=$OTHER\n"
        "RUN --save $CKPT --name run-$NOW --n $((GPUS * 2)) --bf16 $EXTRA_ARGS"
    )
    assert launch.arguments == {
        "save": "${CKPT}",
        "name": "run-${NOW}",
        "n": "${GPUS}",
        "bf16": True,
    }
    assert launch.unresolved == ["CKPT", "EXTRA_ARGS", "GPUS", "NOW"]


def test_a_branch_that_cannot_be_decided_is_not_guessed(read):
    launch = read('A="--a 1"\nN=1\nif [ -d x ]; then A="$A --load x"; N=2; fi\nRUN $A --n $N')
    assert (launch.arguments, launch.unresolved) == ({"a": "1", "n": "${N}"}, ["A", "N"])


def test_flags_that_bash_would_lose_are_pointed_out(read):
    launch = read("source env.sh\nRUN --a 1 \\\n # --b \\\n --c 3")
    assert launch.arguments == {"a": "1"}
    assert "env.sh" in launch.notes[0] and "--c" in launch.notes[1]


def test_what_a_rerun_needs(read):
    launch = read("export A=1\nB=2\nC=3\nexport C\ncd x\ncd y\nD=4 env E=5 RUN data -c 1 --a")
    assert launch.exported == {"A": "1", "C": "3", "D": "4", "E": "5"}
    assert (launch.directory, launch.words) == ("x/y", ["data", "-c", "1", "--a"])
    assert launch.launcher["nproc_per_node"] == "8"


def test_nothing_is_run(read, tmp_path):
    read(f"touch {tmp_path}/a\nX=$(touch {tmp_path}/b)\nRUN --x $X `touch {tmp_path}/c`")
    assert [path.name for path in tmp_path.iterdir()] == ["run.sh"]


@pytest.mark.parametrize(
    "script",
    ["f() { f; }\nf", "A=x\n" + "A=$A$A\n" * 40, "X=" + "${A:-" * 3000 + "}" * 3000, "a|" * 2000],
    ids=["recursion", "doubling", "nesting", "pipeline"],
)
def test_a_script_past_the_limits_is_refused(read, script):
    with pytest.raises(InputError, match="nests, loops or expands"):
        read(script)


def test_commands_that_differ_are_not_passed_off_as_one(read):
    launch = read("for TP in 1 2; do NCCL_X=$TP RUN --tp $TP --bf16; done")
    assert launch.arguments == {"tp": "${1 or 2}", "bf16": True}
    assert launch.unresolved == ["NCCL_X", "tp"]


def test_flags_stay_known_around_a_value_that_is_not(read):
    launch = read('if [ -d x ]; then ARGS="--a 1 --b 2"; else ARGS="--a 3 --b 2"; fi\nRUN $ARGS')
    assert (launch.arguments, launch.unresolved) == ({"a": "${a}", "b": "2"}, ["a"])


def test_a_check_for_missing_arguments_is_taken_to_pass(read):
    launch = read('python prepare.py\n[ -z "$1" ] && exit 1\nRUN --data $1 --n 2\nexit\nRUN --n 3')
    assert (launch.arguments, launch.unresolved) == ({"data": "${1}", "n": "2"}, ["1"])


@pytest.mark.parametrize(
    "call",
    [
        "sh inner.sh 2",
        "./inner.sh 2",
        'bash -x "$(dirname "$0")/inner.sh" 2',
        "srun --export=ALL,A=1 -N 2 bash inner.sh 2",
        "sbatch inner.sh 2",
    ],
)
def test_a_called_script_gets_arguments_and_what_is_exported(read, tmp_path, call):
    write(tmp_path / "inner.sh", f". conf/size.sh\n{RUN} --tp $1 --a $A --b ${{B:-0}} --n $N")
    write(tmp_path / "conf/size.sh", "N=$((A + 1))\nreturn\nN=0")
    launch = read(f"export A=1\nB=1\n{call}")
    assert launch.arguments == {"tp": "2", "a": "1", "b": "0", "n": "2"}
    assert (launch.unresolved, launch.notes) == ([], [])


def test_a_script_that_was_moved_is_found_and_said_to_be(read, tmp_path):
    write(tmp_path / "size.sh", "N=2\nsource size.sh")
    launch = read("source /opt/job/size.sh\nRUN --n $N")
    assert launch.arguments == {"n": "2"}
    assert launch.notes[0] == "size.sh was taken for /opt/job/size.sh"


def test_nothing_outside_the_folder_is_read(tmp_path):
    private = write(tmp_path / "private.sh", "N=2")
    script = write(tmp_path / "a/run.sh", f". ../private.sh; . {private}; . link.sh\n{RUN} --n $N")
    (tmp_path / "a/link.sh").symlink_to(private)
    assert read_launch(script).arguments == {"n": "${N}"}
    assert read_launch(script, tmp_path).arguments == {"n": "2"}
