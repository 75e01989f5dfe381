"""Which settings differ, from whatever files tell of them."""

import pytest
from logs import argument_list, memory_line, steps_log, warned, write


def differing(result):
    return {row["name"]: (row["a"], row["b"]) for row in result["config"]}


def test_lists_of_arguments_alone(compare, a, b):
    write(a, argument_list(lr=0.1, recompute_granularity=None))
    write(b, argument_list(lr=0.1, recompute_granularity="full"))
    assert differing(compare()) == {"recompute_granularity": ("None", "full")}


def test_a_script_that_calls_another_speaks_for_both(compare, a, b):
    for side, size in ((a, 2), (b, 8)):
        write(side / "jobs/go.sh", f"source ../env.sh\nbash train.sh {size}\n")
        write(side / "env.sh", f"export NCCL_NCHANNELS={size}\n")
        write(side / "jobs/train.sh", "torchrun t.py --num-layers 2 --context-parallel-size $1\n")
    result = compare()
    assert differing(result) == dict.fromkeys(
        ["context-parallel-size", "NCCL_NCHANNELS"], ("2", "8")
    )
    assert not warned(result, "launch script")


def test_a_configuration_beside_a_script(compare, a, b):
    for side, size in ((a, 1), (b, 4)):
        write(side / "run.sh", f"torchrun t.py --config c.yaml train.micro_batch_size={size + 1}\n")
        text = f"model:\n  num_layers: {size}\ntrain:\n  micro_batch_size: 9\n"
        write(side / "c.yaml", text + f"env_vars:\n  MY_SWITCH: {size}\n")
        write(side / "unused.yaml", "model:\n  num_layers: 99\n")
    assert differing(compare()) == {
        "model.num_layers": ("1", "4"),
        "train.micro_batch_size": ("2", "5"),
        "MY_SWITCH": ("1", "4"),
    }


def test_a_list_of_packages_beside_a_log_finds_a_known_cause(compare, a, b):
    for side, version, peak in ((a, "2.9.0", 1000), (b, "2.10.0", 1500)):
        write(side / "pip.txt", f"Package Version\n------- -----\ntransformer_engine {version}\n")
        write(side / "train.log", argument_list(use_megatron_fsdp=True) + memory_line(2, peak))
    result = compare()
    assert differing(result) == {"transformer-engine": ("2.9.0", "2.10.0")}
    assert [cause["url"][-4:] for cause in result["known_causes"]] == ["2772"]


def test_a_list_of_packages_is_no_empty_command_line(compare, a, b):
    write(a / "run.sh", "torchrun t.py --num-layers 2\n")
    for side in (a, b):
        write(side / "pip.txt", "torch==2.9.0\n")
    assert differing(compare()) == {}


@pytest.mark.parametrize("form", [[], ["--markdown"]])
def test_what_can_affect_the_result_comes_first_and_is_never_folded(stepdiff, a, b, form):
    def shared(n):
        odd = {f"odd_{index:02}": n for index in range(45)}
        return {"a_dir": f"/x/{n}", **odd, "tensor_model_parallel_size": n}

    idle = {f"new_option_{index}": False for index in range(60)}
    write(a, argument_list(**shared(1)) + steps_log())
    write(b, argument_list(**shared(2), **idle, zero_stage=3) + steps_log())
    text = stepdiff("compare", a, b, *form)
    order = ["tensor_model_parallel_size", "zero_stage", "odd_00", "odd_44"]
    assert sorted(order, key=text.index) == order and "new_option" not in text


def test_a_changed_value_stands_out_among_a_releases_new_defaults(stepdiff, a, b):
    added = {f"knob_{index}": 5 for index in range(60)}
    write(a, argument_list(overlap_grad_reduce=True))
    write(b, argument_list(cuda_graph_steps=3, **added, overlap_grad_reduce=False))
    text = stepdiff("compare", a, b)
    assert text.index("overlap_grad_reduce") < text.index("cuda_graph_steps")
    assert "knob" not in text and "--json also lists" in text


def test_paths_and_names_come_last(stepdiff, a, b):
    for side, n in ((a, 1), (b, 2)):
        write(side, f"torchrun t.py --exp-name e{n} --cache /c/{n} --lr {n} --warp {n}")
    text = stepdiff("compare", a, b)
    order = ["  lr ", "  warp ", "  cache ", "  exp-name "]
    assert sorted(order, key=text.index) == order


def test_a_folder_with_nothing_is_told_what_would_serve(stepdiff, a):
    write(a / "notes.txt", "Dear all,\n")
    assert "would serve" in stepdiff("compare", a, a, status=2)


def test_yaml_and_python_spell_the_same_values(compare, a, b):
    write(a / "c.yaml", "use_megatron_fsdp: true\nfp8: null\nlr: 1\n")
    write(b / "train.log", argument_list(use_megatron_fsdp=True, fp8=None, lr=2))
    assert differing(compare()) == {"lr": ("1", "2")}


def test_read_says_which_kind_of_settings_it_is(stepdiff, a):
    write(a, "model:\n  num_layers: 2\nenv_vars:\n  MY_SWITCH: 1\n  HF_TOKEN: hunter2\n")
    text = stepdiff("read", a)
    assert text.startswith("A configuration with:\n  model.num_layers: 2\n  MY_SWITCH=1\n")
    assert "hunter2" not in text + str(stepdiff("read", a, "--json"))
    write(a, "torch==2.9.0\nsix==1.0\n")
    assert stepdiff("read", a).endswith("training uses:\n  torch 2.9.0\n")
    assert stepdiff("read", a, "--json")["versions"] == {"torch": "2.9.0", "six": "1.0"}
