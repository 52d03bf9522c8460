"""`tools=home`: the devices of a house, as an environment that is judged by its final state."""

from typing import Literal


class Home:
    """Its state is `rooms`, with the last setting of each device that was used."""

    def __init__(self) -> None:
        self.rooms: dict[str, dict[str, str]] = {}

    def lights(self, set: Literal["on", "off"], room: str) -> str:
        """Set to on or off."""
        return self._change(room, "lights", set)

    def heating(self, set: Literal["up", "down"], room: str) -> str:
        """Set to up or down."""
        return self._change(room, "heating", set)

    def blinds(self, set: Literal["open", "closed"], room: str) -> str:
        """Set to open or closed."""
        return self._change(room, "blinds", set)

    def music(self, set: Literal["louder", "quieter"], room: str) -> str:
        """Set to louder or quieter."""
        return self._change(room, "music", set)

    def door(self, set: Literal["locked", "unlocked"], room: str) -> str:
        """Set to locked or unlocked."""
        return self._change(room, "door", set)

    def _change(self, room: str, device: str, setting: str) -> str:
        self.rooms.setdefault(room.lower(), {})[device] = setting
        return "ok"
