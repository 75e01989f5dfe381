"""Tells a checkpoint from other files, by its name or by how it begins."""

# pathlib is slower, and calls the very functions that are wrapped.
# ruff: noqa: PTH109, PTH113, PTH119

import io
import os
import re

_STEP_FOLDER = re.compile(r"(tmp[-_])?(iter|(global_)?step|epoch|checkpoint|ckpt)[-_=]?\d+(\Wtmp)?")
_FOLDER = re.compile(rf"{_STEP_FOLDER.pattern}|.*(checkpoint|ckpt).*")
_FILE = re.compile(
    r"""( .+\.(pt|pth|ckpt|safetensors|distcp)(\.tar)?
        | .*(checkpoint|ckpt).*\.(pkl|pickle|npz|bin|tar)
        | \.metadata  # of torch.distributed.checkpoint
        # These say which checkpoint to resume from.
        | latest(\.txt|\.json)? | (latest|last)_\w*(checkpoint|ckpt|iter|step)\w*(\.txt|\.json)?
        )(\.(tmp|temp|part|new|old|bak|\d+))*""",
    re.VERBOSE,
)
_BEGINNING = re.compile(
    rb"""  PK\x03\x04.{26}[^\0]{0,255}/data\.pkl  # torch.save
         | \x80.\x8a\x0al\xfc\x9cF\xf9  # torch.save, in its older format
         | .{4}\0{4}\{"  # safetensors""",
    re.VERBOSE | re.DOTALL,
)
# Compilers and model hubs keep files of these kinds, and replace them as they see fit.
_CACHE = re.compile(
    r"/(torchinductor[^/]*|\.triton|torch_extensions|hub/(checkpoints|(models|datasets)--[^/]+))/"
)
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "HF_HUB_CACHE")


def is_named_as_checkpoint(path: str) -> bool:
    """Return whether an absolute path names a checkpoint, or a file in a checkpoint's folder."""
    folder, name = os.path.split(path)
    if _FILE.fullmatch(name) or _STEP_FOLDER.fullmatch(name):
        return True
    return bool(_STEP_FOLDER.fullmatch(os.path.basename(folder))) and folder != os.getcwd()


def is_named_as_checkpoint_folder(path: str) -> bool:
    return bool(_FOLDER.fullmatch(os.path.basename(path))) or is_named_as_checkpoint(path)


def begins_as_checkpoint(path: str) -> bool:
    if not os.path.isfile(path):  # reading a pipe would wait
        return False
    try:
        with io.FileIO(path) as file:
            return bool(_BEGINNING.match(file.read(300)))
    except OSError:
        return False


def is_in_a_cache(path: str) -> bool:
    folders = filter(None, map(os.environ.get, _CACHE_VARIABLES))
    return bool(_CACHE.search(path)) or any(path.startswith(f"{one}/") for one in folders)
