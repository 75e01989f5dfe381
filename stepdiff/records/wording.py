"""Wording that the progress lines and the report share."""


def counted(number: float, noun: str) -> str:
    ending = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,.0f} {noun}{'' if number == 1 else ending}"
