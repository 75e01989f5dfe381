"""Where a run's ranks are, and what its figures are therefore valid for."""

from typing import Literal

from msgspec import Struct

WorldName = Literal["node", "shared", "solo", "cpu"]
Devices = Literal["each", "shared", "none"]
Peers = Literal["real", "fake"]
ModelSize = Literal["full", "reduced"]
Quantity = Literal["time", "memory", "accuracy"]


class World(Struct, frozen=True):
    name: WorldName
    devices: Devices
    peers: Peers
    scale: ModelSize = "full"
    ranks: int = 1

    def valid_for(self, quantity: Quantity) -> bool:
        """The only place that decides which figures may reach a report."""
        if quantity == "accuracy":
            return self.peers == "real"
        if quantity == "time":
            # Real ranks that share one device, or its cores, wait for each other.
            return self.devices != "shared" and (self.name == "node" or self.processes == 1)
        return True

    @property
    def ratios_only(self) -> bool:
        """Times and bytes without a GPU say nothing about a GPU's, except as ratios."""
        return self.devices == "none"

    @property
    def processes(self) -> int:
        return self.ranks if self.peers == "real" else 1


USUAL_WORLDS: dict[WorldName, World] = {
    "node": World("node", "each", "real"),
    "shared": World("shared", "shared", "real"),
    "solo": World("solo", "each", "fake"),
    "cpu": World("cpu", "none", "fake", "reduced"),
}
