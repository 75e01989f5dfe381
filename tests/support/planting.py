"""Made-up secrets, the ways in which they turn up in inputs, and the search for them in outputs."""

import base64
import gzip
import io
import re
import string
import tarfile

from stepdiff.records import secrets

# In these, any text is recognisable as a secret.
TELLING = [
    "https://x-access-token:{}@example.invalid/fork.git",
    "https://{}@example.invalid/fork.git",
    "s3://key:a/{}@bucket/data",
    "https://example.invalid/data?part=1&X-Amz-Signature={}",
    "https://example.invalid/data?k={}",
    '{{"api_key": "{}", "depth": 2}}',
    "AccountName=a;AccountKey={};Suffix=b",
    "Authorization: Bearer {}",
    "logger.wandb_api_key={}",
    "--password {} --depth 2",
    "hf_{}",
    "ghs_123456_eyJhbGci.{}.c2lnbmF0dXJl",
]
# In these, only one whose value is known.
BARE = ["{}", "before-{}-after", "/data/{}/train", "x" * 290 + "{}", "{}" + "x" * 50]
VARIABLES = ["WANDB_API_KEY", "GITHUB_TOKEN", "SLURM_JWT", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY"]


def made_up(random):
    length = random.choice([24, 24, 40, 500])
    return "z9" + "".join(random.choices(string.ascii_letters + string.digits, k=length))


def planted(random, monkeypatch):
    """Secrets, each with a text that holds it, in all the ways."""
    ways = random.sample(TELLING + BARE, len(TELLING + BARE))
    texts = {(secret := made_up(random)): way.format(secret) for way in ways}
    known = (secret for secret, way in zip(texts, ways, strict=True) if way in BARE)
    for name, secret in zip(VARIABLES, known, strict=True):
        monkeypatch.setenv(name, secret)
    return texts


def forget():
    """As a new process would have."""
    secrets._known.clear()
    secrets._environment.clear()


def shown(secrets, output):
    """Those of which any ten characters are there, also inside a packed or an embedded file."""
    content = b"\n".join(_unpacked(output.encode() if isinstance(output, str) else output)).lower()

    def parts(secret):
        return (secret[at : at + 10].lower().encode() for at in range(0, len(secret) - 9, 5))

    return [secret for secret in secrets if any(part in content for part in parts(secret))]


def files_that_show(secrets, *folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert files
    return [f for f in files if shown(secrets, bytes(f)) or shown(secrets, f.read_bytes())]


def _unpacked(content):
    yield content
    if content.startswith(b"\x1f\x8b"):
        yield from _unpacked(gzip.decompress(content))
    elif content[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield from _unpacked(tar.extractfile(member).read())
    for carried in re.findall(rb"octet-stream;base64,([\w+/=]+)", content):
        yield from _unpacked(base64.b64decode(carried))
