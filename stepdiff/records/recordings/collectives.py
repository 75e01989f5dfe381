"""The collectives that one rank issued, as the probe counted them."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Collective(Struct, frozen=True):
    """The calls of one kind from one site, summed over the counted steps."""

    site: str
    kind: str  # torch.distributed's name
    ranks: Count  # the size of its group
    calls: Count
    bytes: Count  # of this rank's input


class Counted(Struct, frozen=True):
    steps: Annotated[int, Meta(ge=1, le=2**63 - 1)]
    rows: list[Collective]
