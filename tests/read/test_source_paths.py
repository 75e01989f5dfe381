import pytest

from stepdiff.read.source_paths import SourceFile, frame_in, matching_paths, source_files

MLP = "megatron/core/transformer/mlp.py"
FSDP = "megatron/core/distributed/fsdp/src/megatron_fsdp/utils.py"


@pytest.mark.parametrize(
    ("filename", "path", "origin"),
    [
        (f"/opt/venv/lib/python3.12/site-packages/{MLP}", MLP, "program"),
        (f"/usr/local/lib/python3.10/dist-packages/{FSDP}", FSDP, "program"),
        (f"/home/ann/my fork/{FSDP}", FSDP, "program"),
        (f"/home/ann/megatron/{MLP}", MLP, "program"),
        (f"/src/megatron_fsdp/{MLP}", MLP, "program"),
        ("/home/ann/megatron/pretrain_gpt.py", "pretrain_gpt.py", "program"),
        (f"/cache/overlays/0123abcd4567ef89/{MLP}", MLP, "program"),
        ("/cache/overlays/0123abcd4567ef89/pretrain_gpt.py", "pretrain_gpt.py", "program"),
        (f"../Megatron-LM/{MLP}", MLP, "program"),
        (MLP, MLP, "program"),
        ("./train.py", "train.py", "program"),
        ("C:\\Python312\\Lib\\site-packages\\lab\\net.py", "lab/net.py", "program"),
        ("C:\\Users\\ann\\train.py", "train.py", "program"),
        ("/home/torch/train.py", "train.py", "program"),
        ("/home/ann/profile.py", "profile.py", "program"),
        ("/tmp/ipykernel_4711/123456.py", "<notebook>", "program"),
        ("/opt/pytorch/torch/nn/functional.py", "torch/nn/functional.py", "torch"),
        ("torch/hub.py", "torch/hub.py", "torch"),
        ("/tmp/torchinductor_ann/ab/cabc.py", "<compiled graph>", "torch"),
        ("/usr/lib/python3.12/json/encoder.py", "json/encoder.py", "standard library"),
        ("C:\\Python312\\Lib\\enum.py", "enum.py", "standard library"),
        ("contextlib.py", "contextlib.py", "standard library"),
        ("<frozen runpy>", "<frozen runpy>", "standard library"),
        ("<eval_with_key>.12 from /home/ann/x.py:3", "<eval_with_key>", "builtin"),
        ("/build/c10/cuda/CUDACachingAllocator.cpp", "CUDACachingAllocator.cpp", "builtin"),
        ("??", "??", "builtin"),
        ("/home/ann/stepdiff/stepdiff/probe/steps.py", "stepdiff/probe/steps.py", "probe"),
    ],
)
def test_a_file_loses_its_prefix_and_is_classed(filename, path, origin):
    assert source_files([filename])[filename] == (path, origin)


@pytest.mark.parametrize("root", ["/home/ann/v1", "/mnt/bob/runs/second try", "D:/code"])
def test_scripts_are_named_from_the_top_of_their_project(root):
    paths = ["train.py", "lab/net.py", "lab/parts/net.py"]
    files = source_files([*(f"{root}/{path}" for path in paths), "/launch.py"])
    assert [files[f"{root}/{path}"].path for path in paths] == paths


def test_function_names_lose_addresses_and_lines():
    file = SourceFile("net.py", "program")
    assert frame_in(file, "<built-in method add of Tensor object at 0x7f3a>").function == (
        "<built-in method add of Tensor object>"
    )
    assert frame_in(file, "torch_dynamo_resume_in_forward_at_71").site == (
        "net.py:torch_dynamo_resume_in_forward"
    )
    assert frame_in(file, "<listcomp>").origin == "builtin"


def test_a_script_takes_the_longer_name_that_the_other_side_knows():
    assert matching_paths(["loop.py"], ["lab/loop.py"]) == {"loop.py": "lab/loop.py"}
    assert matching_paths(["lab/loop.py"], ["loop.py"]) == {"loop.py": "lab/loop.py"}
    assert matching_paths(["loop.py"], ["lab/loop.py", "other/loop.py"]) == {}
    assert matching_paths(["utils.py"], ["megatron/core/utils.py"]) == {}
