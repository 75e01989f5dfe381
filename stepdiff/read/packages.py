"""Reads versions from what pip, uv, conda and torch's collect_env list."""

import re

from stepdiff.megatron_facts.setting_names import OPTIONAL_PACKAGES, is_training_package

NOT_INSTALLED = "not installed"
_WHOLE_FROM = 30  # packages; a shorter list has been through grep

_NAME, _VERSION = r"([A-Za-z][\w.-]{0,80})", r"(\d[\w.+!-]{0,80})"
_ENTRY = re.compile(
    rf"^[ \t>|]{{0,8}}(?:\[(?:pip3?|conda)\] |- )?{_NAME}(?:===?|=|[ \t|]+){_VERSION}"
    r"(?:=\S+|(?:[ \t]+\S+){0,2})[ \t|]*$"
    rf'|"name": "{_NAME}",\s+(?:"platform": "[\w-]+",\s+)?"version": "{_VERSION}"'
    rf"|^Name: {_NAME}\nVersion: {_VERSION}"
    rf"|^{_NAME} @ \S*?(?:(?<=-){_VERSION}-(?:cp|py)\d\S*\.whl|@([0-9a-f]{{12}})|$)",
    re.MULTILINE,
)
_REQUIREMENT = re.compile(r"^[\w.\[\]-]+ ?[<>~]=?\s*\d", re.MULTILINE)
_ALIASES = {"pytorch": "torch", "transformer-engine-torch": "transformer-engine"}


def versions_in(text: str) -> dict[str, str]:
    """Return the listed versions, or nothing if no package that training uses is among them."""
    versions = {}
    for found in _ENTRY.finditer(text):
        name, *version = filter(None, found.groups())
        versions[re.sub(r"[-_.]+", "-", name.lower())] = "".join(version) or "a local build"
    for alias, name in _ALIASES.items():
        if alias in versions:
            versions.setdefault(name, versions.pop(alias))
    is_listing = any(is_training_package(n) and "." in version for n, version in versions.items())
    if not is_listing or _REQUIREMENT.search(text):  # what is asked for may not be installed
        return {}
    is_whole = len(versions) >= _WHOLE_FROM and {"torch", "numpy", "filelock"} <= versions.keys()
    return dict.fromkeys(OPTIONAL_PACKAGES if is_whole else (), NOT_INSTALLED) | versions
