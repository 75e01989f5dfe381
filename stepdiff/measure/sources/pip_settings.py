"""Translates pip's configuration into variables for uv, which reads none of it.

env/setup.sh runs this file by itself, before anything is installed and with whichever Python the
machine has, so it imports only the standard library.
"""

from __future__ import annotations

import configparser
import functools
import os
import re
import shlex
import ssl
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

_PYPI = "https://pypi.org/simple"
_PATIENCE_S = 15  # pip's default
_UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_INDEX_IN_TOML = re.compile(r"^\s*(\[\[index\]\]|(extra-|no-)?index(-url)?\s*=)", re.MULTILINE)
_SAME_IN_UV = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
    "trusted-host": ["UV_INSECURE_HOST"],
}


def uv_variables() -> dict[str, str]:
    """Return the variables that send uv where pip would go. uv's own settings come first."""
    pip = _pip_settings()
    variables = {
        name: " ".join(pip[key].split()) for key in pip for name in _SAME_IN_UV.get(key, ())
    }
    if not _uv_has_an_index():
        variables.update(_index_variables(pip))
    return {name: value for name, value in variables.items() if not os.environ.get(name)}


def _index_variables(pip: dict[str, str]) -> dict[str, str]:
    # pip passes over a place that is not there, and uv fails on it.
    links = [link for link in pip.get("find-links", "").split() if not _is_missing(link)]
    indexes = [pip.get("index-url", _PYPI), *pip.get("extra-index-url", "").split()]
    indexes = [index for index in indexes if not _is_missing(index)] or indexes[:1]
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        # uv has no variable for this. A folder that is no index lists no package.
        indexes = [Path(__file__).resolve().parent.as_uri()]
    if len(indexes) > 1:
        proxy = pip.get("proxy", "")
        indexes = [index for index in indexes if _answers(index, proxy)] or indexes
    variables = {
        "UV_FIND_LINKS": ",".join(map(os.path.expanduser, links)),
        "UV_DEFAULT_INDEX": "" if indexes[0] == _PYPI else indexes[0],
        "UV_INDEX": " ".join(indexes[1:]),
        # As pip does. uv would stop at the first index that has any version of a package.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if indexes[1:] else "",
    }
    return {name: value for name, value in variables.items() if value}


def _pip_settings() -> dict[str, str]:
    """Merge the files and then the variables, in pip's own order of precedence."""
    files = configparser.RawConfigParser()
    for path in _pip_files():
        try:
            files.read(path)
        except (configparser.Error, UnicodeError):
            # The parser's message quotes the line, which may hold a password.
            raise ValueError(f"{path}: not a valid configuration file for pip") from None
    sections = [name for name in ("global", "install") if files.has_section(name)]
    found = [item for section in sections for item in files.items(section)]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-").lstrip("-"): value for key, value in found if value}


def _pip_files() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system, user = _configuration_folders()
    folders = [*(folder / "pip" for folder in system), Path("/etc")]
    if not Path(named).is_file():
        folders += [Path.home() / ".pip", user / "pip"]
    folders += [Path(sys.base_prefix), Path(sys.prefix)]
    return [*(folder / "pip.conf" for folder in folders), *map(Path, filter(None, [named]))]


def _uv_has_an_index() -> bool:
    system, user = _configuration_folders()
    folders = [*(folder / "uv" for folder in (*system, Path("/etc"), user)), *Path.cwd().parents]
    files = [folder / "uv.toml" for folder in (*folders, Path.cwd())]
    files = [Path(os.environ["UV_CONFIG_FILE"])] if os.environ.get("UV_CONFIG_FILE") else files
    texts = (file.read_text(errors="replace") for file in files if os.access(file, os.R_OK))
    return any(map(os.environ.get, _UV_INDEXES)) or any(map(_INDEX_IN_TOML.search, texts))


def _configuration_folders() -> tuple[list[Path], Path]:
    """Return the system's folders and the user's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return list(map(Path, system)), Path(user)


def _is_missing(place: str) -> bool:
    url = urllib.parse.urlsplit(place)
    path = Path(urllib.parse.unquote(url.path)).expanduser()
    return url.scheme in ("", "file") and not os.access(path, os.R_OK)


@functools.lru_cache
def _answers(index: str, proxy: str) -> bool:
    """Return whether the index's server can be reached. A refusal is an answer too."""
    url = urllib.parse.urlsplit(index)
    if url.scheme not in ("http", "https"):
        return True
    anonymous = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    proxies = urllib.request.ProxyHandler({url.scheme: proxy} if proxy else None)
    request = urllib.request.Request(anonymous, method="HEAD")
    try:
        urllib.request.build_opener(proxies).open(request, timeout=_PATIENCE_S).close()
    except urllib.error.HTTPError:
        return True
    except OSError as error:
        return isinstance(getattr(error, "reason", None), ssl.SSLError)
    return True


if __name__ == "__main__":
    try:
        for variable, setting in uv_variables().items():
            print(f"export {variable}={shlex.quote(setting)}")
    except ValueError as invalid:
        sys.exit(str(invalid))
