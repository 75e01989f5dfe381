"""Configurations, pasted flags, other trainers' commands and lists, and lists of packages."""

import json
import pprint

import pytest
from logs import write

from stepdiff.read.kind import read_file
from stepdiff.records.errors import InputError
from stepdiff.records.recordings.log import Log

TEST_CONFIGURATION = """\
ENV_VARS:
  NVTE_FUSED_ATTN: 0  # why
  CUBLAS_WORKSPACE_CONFIG: :4096:8
BASE: &base
  --num-layers: 6
  --lr: 1.0e-4
MODEL_ARGS:
  <<: *base
  --num-layers: 8
  --data-parallel-size: 4
  --pipeline-model-parallel-layout: Et*3|t*5L
  --moe-layer-freq: ([0]*2+[1]*6)
  --recompute-modules: "[mlp moe_act]"
  --split: 98,2,0
  --swiglu: true
  --load: ${CHECKPOINT_LOAD_PATH}/x
MODEL_ARGS_2:
  --num-layers: 9
"""


@pytest.fixture
def read(tmp_path):
    return lambda text, name="pasted.txt": read_file(write(tmp_path / name, text))


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("model_config.yaml", str),
        ("model_config.yaml.txt", lambda text: text.replace("\n", "\r\n")),
        ("issue.md", lambda text: f"It's this one:\n```yaml\n{text}```\nThanks"),
        ("titled", lambda text: f"$ cat model_config.yaml\n{text}"),
        ("quoted", lambda text: "".join(f"> {line}\n" for line in text.splitlines())),
    ],
)
def test_a_test_configuration_of_megatrons(read, name, saved):
    launch = read(saved(TEST_CONFIGURATION), name)
    assert launch.arguments == {
        "num-layers": "8",
        "lr": "1.0e-4",
        "data-parallel-size": "4",
        "pipeline-model-parallel-layout": "Et*3|t*5L",
        "moe-layer-freq": "([0]*2+[1]*6)",
        "recompute-modules": ["mlp", "moe_act"],
        "split": "98,2,0",
        "swiglu": True,
        "load": "${CHECKPOINT_LOAD_PATH}/x",
    }
    assert launch.environment == {"NVTE_FUSED_ATTN": "0", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    assert launch.unresolved == ["CHECKPOINT_LOAD_PATH"] and "MODEL_ARGS_2" in launch.notes[0]


def test_nested_keys_are_named_as_overrides_are(read):
    launch = read(
        "model:\n  seq_length: 512\n  recompute_modules: [mlp, moe]\n  fp8: null\n"
        "  params_dtype:\n    _call_: false\n    _target_: torch.bfloat16\n"
        "dataset:\n  seq_length: ${model.seq_length}\n  again: ${.seq_length}\n"
        "  path: ${oc.env:DATA}\nenv_vars:\n  NCCL_ALGO: Tree\n"
    )
    assert launch.arguments == {
        "model.seq_length": "512",
        "model.recompute_modules": ["mlp", "moe"],
        "model.fp8": "null",
        "model.params_dtype": "torch.bfloat16",
        "dataset.seq_length": "512",
        "dataset.again": "512",
        "dataset.path": "${oc.env:DATA}",
    }
    assert (launch.unresolved, launch.environment) == (["oc.env:DATA"], {"NCCL_ALGO": "Tree"})


@pytest.mark.parametrize(
    "text",
    [
        "--num-layers 4 --layout Et|tL --bf16",
        "  --num-layers 4 \\\n  --layout 'Et|tL' \\\n\n  # --off\n  --bf16",
        "--num-layers=4\n--layout Et|tL\n--bf16\n",
        "--num-layers: 4\n--layout: Et|tL\n--bf16: true\n",
        'N=4\nargs=" \\\n  --num-layers $N --layout Et|tL \\\n  --bf16"',
        "A=(--num-layers 4)\nB=(--layout 'Et|tL' --bf16)\nSRUN_ARGS='--mpi=pmix'",
        'A="--num-layers 2"\nB="$A --num-layers 4 --layout Et|tL --bf16"',
        "CMD=\"python train.py --num-layers 4 --layout 'Et|tL' --bf16\"\necho $CMD",
        '["--num-layers", "4", "--layout", "Et|tL", "--bf16"]',
        "args:\n- --num-layers=4\n- --layout=Et|tL\n- --bf16\n",
        "job:\n  run: |\n    N=4\n    python a.py --num-layers $N --layout 'Et|tL' --bf16",
        "$LAUNCH $SCRIPT --num-layers 4 --layout 'Et|tL' --bf16",
        "(env) me@node1:~/x$ torchrun a.py --num-layers 4 --layout 'Et|tL' --bf16",
        "+ for i in 1\n+ torchrun a.py --num-layers 4 --layout 'Et|tL' --bf16\nIt's (loading\n",
    ],
)
def test_flags_however_they_are_pasted(read, text):
    assert read(text).arguments == {"num-layers": "4", "layout": "Et|tL", "bf16": True}


def test_variables_of_flags_that_contradict_each_other_are_not_guessed(read):
    launch = read('SMALL="--num-layers 2 --bf16"\nLARGE="--num-layers 40"')
    assert launch.arguments == {"num-layers": "${2 or 40}", "bf16": True}


def test_the_commands_of_other_trainers(read):
    swift = read(
        "NNODES=2 NPROC_PER_NODE=8 \\\nmegatron rlhf --external_plugins x.py --packing true"
    )
    assert swift.arguments == {"external_plugins": "x.py", "packing": "true"}
    assert swift.launcher == {"nnodes": "2", "nproc_per_node": "8"}
    verl = read("python prepare.py --n 1\npython3 -m verl.trainer.main_ppo \\\n data.batch_size=8")
    assert (verl.script, verl.arguments) == ("verl.trainer.main_ppo", {"data.batch_size": "8"})
    assert read("python -m cProfile -o out a.py --lr 1").script == "a.py"


def test_rays_environment_reaches_the_workers(read, tmp_path):
    job = "export NCCL_ALGO=Ring N=3\nray job submit {} -- python3 train.py --lr 1"
    inline = read(job.format('--runtime-env-json "{\\"env_vars\\": {\\"OWN\\": \\"$N\\"}}"'))
    write(tmp_path / "env.yaml", "env_vars:\n  OWN: '3'\n")
    in_file = read(job.format("--runtime-env=env.yaml"))
    assert inline.environment == in_file.environment == {"NCCL_ALGO": "Ring", "OWN": "3"}
    assert "could not be read" in read(job.format('--runtime-env-json="$(make env)"')).notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "Package  Version  Editable project location\n------- -------\n"
        "torch   2.7.1+cu128\nmegatron_core  0.13.0  /src/x\n\n[notice] A new pip is out",
        "torch==2.7.1+cu128\nmegatron-core @ file:///w/megatron_core-0.13.0-py3-none-any.whl#sha=1",
        "# packages in environment at /e:\n# Name  Version  Build  Channel\n"
        "pytorch  2.7.1+cu128  py3.12_0  pytorch\nmegatron-core  0.13.0  pypi_0  pypi\n",
        "dependencies:\n  - pytorch=2.7.1+cu128=py3_0\n  - pip:\n    - megatron-core==0.13.0\n",
        "[pip3] torch==2.7.1+cu128\n[conda] megatron-core  0.13.0  pypi_0  pypi\n",
        "Name: torch\nVersion: 2.7.1+cu128\n---\nName: Megatron.Core\nVersion: 0.13.0\n",
        json.dumps(
            [
                {"name": "torch", "version": "2.7.1+cu128"},
                {"name": "megatron-core", "version": "0.13.0"},
            ]
        ),
    ],
)
def test_lists_of_packages(read, text):
    assert read(text).versions == {"torch": "2.7.1+cu128", "megatron-core": "0.13.0"}


def test_only_a_whole_list_says_what_is_not_installed(read):
    few = "filelock==3.0\nnumpy==2.0\ntorch==2.7.1\n"
    assert "apex" not in read(few).versions
    others = "".join(f"package{n}==1.0\n" for n in range(40))
    assert read(few + others).versions["apex"] == "not installed"


VERL = {
    "actor_rollout_ref": {"actor": {"lr": 1e-06, "use_kl": True}},
    "data": {"files": ["a" * 70]},
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  bf16 ...... True\n  num_layers .... 4\n", {"bf16": "True", "num_layers": "4"}),
        (
            "[INFO:swift] args: MegatronTrainArguments(bf16=True, lr=1e-05, model='a, b=c',"
            " kind=<Kind.x: 1>, more={'a': (1, 2)})\nnext=1",
            {"bf16": "True", "lr": "1e-05", "model": "a, b=c", "kind": "<Kind.x: 1>"}
            | {"more": "{'a': (1, 2)}"},
        ),
        (
            "".join(f"(Task pid=7) {line}\nother\n" for line in pprint.pformat(VERL).split("\n")),
            {"actor_rollout_ref.actor.lr": "1e-06", "actor_rollout_ref.actor.use_kl": "True"}
            | {"data.files": str(["a" * 70])},
        ),
        (
            f"0: ------- Task Configuration -------\n0: model:\n0:   fp8: e4m3\n0: {'-' * 34}\n",
            {"model.fp8": "e4m3"},
        ),
    ],
)
def test_other_lists_of_arguments_in_a_log(read, text, expected):
    assert read(text).arguments == expected


def test_a_list_of_packages_in_a_log(read):
    log = read("Package Version\n------- ---\napex    0.1\nelapsed time per iteration (ms): 5.0\n")
    assert log.versions == {"apex": "0.1"}


def test_a_log_that_begins_with_its_script_is_a_log(read):
    lines = "".join(
        f"step: {n}  loss: 7.1  memory: 3.00GiB(4.00%)  tps: 1,000  tflops: 1.0  mfu: 1.00%\n"
        for n in (1, 2)
    )
    script = "#!/bin/bash\ntorchrun train.py --lr 1\n"
    assert isinstance(read(script + lines), Log)
    assert read(script + "".join(f"# {x}\n" for x in lines.splitlines())).arguments == {"lr": "1"}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("job.out", "+ module load --quiet x\n|-----+----|\n| GPU | Name |\n", "would serve"),
        ("job.err", "train: error: unrecognized arguments: --num-layers 2\n", "would serve"),
        ("requirements.txt", "torch==2.7.1\nnumpy>=2\n", "would serve"),
        ("steps.out", "lr: 0.1\nloss: 3.5\nlr: 0.1\nloss: 3.4\n", "would serve"),
        ("empty.log", "\n", "empty.*would serve"),
        ("ci.yml", "jobs:\n  test: yes\n", "no setting of a training.*Give"),
        ("a.yaml", "train:\n  global_batch_size: [1\n", "not valid YAML at line 3"),
        ("go.sh", "bash scripts/pretrain.sh 7B 2\n", r"Put scripts/pretrain\.sh, which it calls"),
        (
            "bomb.yaml",
            "lr: &a0 [1, 1]\n" + "".join(f"k{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 100,000 values",
        ),
    ],
)
def test_a_refusal_says_what_would_have_served(read, name, text, words):
    with pytest.raises(InputError, match=words):
        read(text, name)


def test_a_yaml_tag_is_not_acted_on(read, tmp_path):
    read(f"lr: !!python/object/apply:os.mkdir ['{tmp_path}/made']\n", "a.yaml")
    assert not (tmp_path / "made").exists()
