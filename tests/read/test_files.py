import bz2
import gzip
import io
import lzma
import random
import zipfile

import pytest
import zstandard

from stepdiff.read import files
from stepdiff.records.errors import InputError

CONTENT = random.Random(0).randbytes(50_000).hex().encode()


def read_bytes(path, limit=files.MAX_BYTES):
    with files.open_binary(path, limit) as stream:
        return stream.read()


def zipped(*contents):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        for index, content in enumerate(contents):
            members.writestr(f"{index}.log", content)
    return archive.getvalue()


STREAMS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "no suffix é").write_bytes(content)
        return tmp_path / "no suffix é"

    return save


@pytest.mark.parametrize("pack", [*STREAMS, zipped, bytes, lambda x: zipped(gzip.compress(x))])
def test_compression_is_told_from_content(saved, pack):
    assert read_bytes(saved(pack(CONTENT))) == CONTENT


@pytest.mark.parametrize("pack", STREAMS)
def test_appended_archives_are_read_to_the_end(saved, pack):
    assert read_bytes(saved(pack(CONTENT) + pack(b"more"))) == CONTENT + b"more"


@pytest.mark.parametrize("pack", [*STREAMS, zipped])
def test_a_cut_off_archive_is_refused(saved, pack):
    with pytest.raises(InputError, match=r"no suffix é: .*cut off or corrupt"):
        read_bytes(saved(pack(CONTENT)[:-100]))


@pytest.mark.parametrize("pack", [*STREAMS, bytes])
def test_the_limit_is_on_the_decompressed_size(saved, pack):
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_bytes(saved(pack(bytes(2**20 + 1))), limit=2**20)


@pytest.mark.parametrize("part", [CONTENT, b"\n" * len(CONTENT)], ids=["varied", "all alike"])
def test_a_file_that_will_pass_the_limit_is_refused_early(saved, monkeypatch, part):
    monkeypatch.setattr(files, "SAMPLE_BYTES", 2**20)
    path = saved(gzip.compress(part * 100, 1))
    with (
        pytest.raises(InputError, match="limit of 8 MiB"),
        files.open_binary(path, 2**23) as stream,
    ):
        stream.read(2**21)
    # One that only begins as if it would is read whole.
    content = bytes(2**23) + CONTENT * 10
    assert read_bytes(saved(gzip.compress(content, 1)), limit=len(content)) == content


def test_other_refusals_name_the_cause(saved, tmp_path):
    with pytest.raises(InputError, match="zip archive of 2 files"):
        read_bytes(saved(zipped(b"a", b"b")))
    with pytest.raises(InputError, match="more than 3 times"):
        read_bytes(saved(gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"a"))))))
    with pytest.raises(InputError, match="missing: No such file"):
        read_bytes(tmp_path / "missing")
