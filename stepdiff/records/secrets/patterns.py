"""Recognises a secret by its name, by its format, or by its place in a URL."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from stepdiff.records.secrets.vocabulary import is_common_word

REDACTED = "(redacted)"

# Megatron has many harmless names such as moe_token_dispatcher_type, eod_token and data_key.
_SECRET_NAME = re.compile(
    r"(secret|passw(or)?d|passphrase|credentials?|authorization)(_|$)|apikey$"
    r"|(api|access|private|secret|auth|license|account|ssh|signing|encryption)_key(_id)?$"
    r"|(wandb|comet|mlflow|neptune|swanlab)(_\w+)?_key$|_pwd$"
    r"|(^|_)(pat|auth|jwt|cookie|dsn|webhook(_url)?)$"
    r"|(^|(?<!eod)(?<!eos)(?<!bos)(?<!pad)(?<!unk)(?<!sep)(?<!cls)(?<!mask)(?<!per)_)token$"
)
_ABOUT_A_SECRET = re.compile(r"_(file|path|dir|name|type|helper)$")
_SECRET_VARIABLE = re.compile(r"(?<!CACHE)(?<!SORT)(?<!PUBLIC)_(KEY|PASS)$")
# Under one of these names, only a value that looks random is a secret.
_DOUBTFUL_NAME = re.compile(r"(?<!cache)(?<!public)(^|_)(key|pass|login|sig|signature)$")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
_NO_VALUE = ("", "none", "null", "true", "false", "0", "1", REDACTED)
_TOKEN_OF_A_MODEL = re.compile(r"-?\d{1,6}(\.\d+)?|<.*>|\[.*\]|.*[^ -~].*")

_FORMATS = {
    "hf_": r"[A-Za-z0-9]{20,}",
    **dict.fromkeys(["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], r"[\w.-]{19,}[\w-]"),
    "github_pat_": r"\w{20,}",
    "glpat-": r"[\w-]{16,}",
    "sk-": r"[\w-]{20,}",
    "nvapi-": r"[\w-]{20,}",
    "wandb_v1_": r"\w{20,}",
    "pypi-AgE": r"[\w-]{20,}",
    "AIza": r"[\w-]{35}",
    **dict.fromkeys(["AKIA", "ASIA"], r"[A-Z0-9]{16}"),
    "xox": r"[abprs]-[\w-]{10,}",
    "eyJ": r"[\w-]{8,500}+\.eyJ[\w-]{8,}\.[\w-]+",  # a JSON Web Token
}
# Each begins with its prefix, and only then looks behind: that is many times quicker to search for.
TOKEN_FORMATS = [
    re.compile(rf"{prefix}(?<![A-Za-z0-9]{prefix}){rest}", re.ASCII)
    for prefix, rest in _FORMATS.items()
]
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----((?:(?:\s|\\n)[ +-]?[A-Za-z0-9+/=]{4,})+)")

# A password may hold an unescaped slash. Digits after the colon are a port. A URL that was taken
# for a path has lost one of its two slashes.
URL_CREDENTIALS = re.compile(
    r":/(?:/|(?<=https:/)|(?<=http:/)|(?<=s3:/))"
    r"""([^/\s"<>?]+(?=@)|[^/\s"<>:@?\[]+:(?!\d*[/?])(?:(?!://)[^\s"<>@])+(?=@))"""
)
_URL_QUERY = re.compile(
    r"""(?:://(?:(?!://)[^\s"'<>?])*\?|\?(?<=[\w/]\?)(?=[\w.-]+=))"""
    r"""([^\s"'<>()`\\#](?:[^\s"'<>()`\\#]|\([^\s()]*\))*)(?<![.,:;])"""
)

_HINTS = (
    *("secret", "pass", "credential", "auth", "key", "token", "jwt", "cookie", "dsn", "webhook"),
    *("pwd", "pat", "login", "sig"),
)
_NAME = re.compile(r"""(?<![\w.-])[\w.-]{1,100}(?=[\\"' \t:=])""")
_ASSIGNS = re.compile(
    r"""\\?["']?\]?(?:: [\w| \[\]]{1,30}(?= = ))?[ \t]{0,3}[:=](?![:=]|//)[ \t]{0,3}"""
    r"| \.{3,} "  # as in Megatron's list of arguments
)
_AFTER_A_FLAG = re.compile(r"""(?:[ \t]+|["'],?[ \t]*(?=["']))(?!["']?--)""")
_VALUE = re.compile(
    r"""(?P<quote>\\?["'])(?:Bearer |Basic )?(?P<quoted>.{1,4000}?)(?P=quote)"""
    r"""|["']?(?:Bearer |Basic )?(?P<bare>[^\s"'`,;&(){}\[\]<>\\]{1,4000}+)(?![(\[{])"""
)
_STANDS_FOR_A_VALUE = re.compile(r"\$[\w{(].*|.*\{\w*\}.*|<.*>|[*.x]+|%s|[a-z_]+(\.[a-z_]+)+")
_IDENTIFIER = re.compile(r"[A-Za-z_.]+")
_OF_A_TOKENIZER = re.compile(r"(?!.*(hf|hub|git|api|access|auth|secret|session))[\w.]*token")


class Found(NamedTuple):
    start: int
    end: int
    secrets: tuple[str, ...]  # what is surely secret in it, and so is to be hidden elsewhere too


def is_secret_name(name: str) -> bool:
    """Return whether a flag, a variable or a dotted key is named like a secret."""
    return _names_a_secret(name) or bool(name.isupper() and _SECRET_VARIABLE.search(name))


def is_secret(name: str, value: str) -> bool:
    """Return whether the whole value of this flag, variable or key is a secret."""
    if is_secret_name(name):
        is_of_a_model = name.lower().endswith("token") and _TOKEN_OF_A_MODEL.fullmatch(value)
        return not (is_of_a_model or value.lower() in _NO_VALUE)
    return bool(_is_doubtful(name) and _RANDOM.search(value[:100]) and " " not in value)


def find_secrets(text: str) -> Iterator[Found]:
    """Yield the secrets in any text, such as a log, a message, a script or source code."""
    for pattern in TOKEN_FORMATS:
        yield from (Found(*found.span(), (found[0],)) for found in pattern.finditer(text))
    for found in _PRIVATE_KEY.finditer(text):
        yield Found(found.start(1) + found[1][0].isspace(), found.end(), (found[1],))
    for found in URL_CREDENTIALS.finditer(text):
        yield Found(*found.span(1), _secrets_of_a_login(found[1]))
    for found in _URL_QUERY.finditer(text) if "?" in text else ():
        yield Found(*found.span(1), ())
    start = 0
    for line in text.split("\n"):
        lowered = line.lower()
        if any(hint in lowered for hint in _HINTS):
            for one in _named_values(line):
                yield Found(start + one.start, start + one.end, one.secrets)
        start += len(line) + 1


def _secrets_of_a_login(credentials: str) -> tuple[str, ...]:
    """Return the secret parts of USER:PASSWORD. The user is one only if it looks like a token."""
    user, _, password = credentials.partition(":")
    parts = [password, user if _RANDOM.search(user) else ""]
    return tuple(part for part in parts if part and not _STANDS_FOR_A_VALUE.fullmatch(part))


def _named_values(line: str) -> Iterator[Found]:
    done = 0
    while named := _NAME.search(line, done):
        done = named.end()
        if found := _value_after(named):
            done = found.end
            yield found


def _value_after(named: re.Match[str]) -> Found | None:
    name, line = named[0], named.string
    if not (_names_a_secret(name) or _is_doubtful(name)):
        return None
    is_flag = name.startswith("--")
    between = _ASSIGNS.match(line, named.end()) or (
        is_flag and _AFTER_A_FLAG.match(line, named.end())
    )
    if not (between and (found := _VALUE.match(line, between.end()))):
        return None
    value = found["quoted"] or found["bare"]
    # In lower case, since source code has many constants such as METADATA_KEY.
    if not is_secret(name if _names_a_secret(name) else name.lower(), value):
        return None
    may_be_code = _IDENTIFIER.fullmatch(value) and not (is_flag or name.isupper())
    if may_be_code and _OF_A_TOKENIZER.fullmatch(name):
        return None
    if _STANDS_FOR_A_VALUE.fullmatch(value):
        return None
    if is_common_word(value):  # a weak password, unless this is a sentence or source code
        is_set = found["quoted"] or "..." in between[0] or (between[0] == "=" and not may_be_code)
        return Found(*found.span("quoted" if found["quoted"] else "bare"), ()) if is_set else None
    if found["quoted"]:  # it may be a sentence, or the name of a variable
        is_sure = not (" " in value or (value.isupper() and is_secret_name(value)))
        return Found(*found.span("quoted"), (value,) if is_sure else ())
    if _IDENTIFIER.fullmatch(value) and between[0].endswith(" = "):
        return None
    return Found(*found.span("bare"), () if may_be_code else (value,))


def _names_a_secret(name: str) -> bool:
    return _kind_of(name) == "secret"


def _is_doubtful(name: str) -> bool:
    return _kind_of(name) == "doubtful"


@functools.lru_cache(2**14)
def _kind_of(name: str) -> str:
    plain = re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", name[-200:]).lower().strip("_")
    if _SECRET_NAME.search(plain) and not _ABOUT_A_SECRET.search(plain):
        return "secret"
    return "doubtful" if _DOUBTFUL_NAME.search(plain) else ""
