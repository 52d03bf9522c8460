"""Environments as they are written for TRL's `environment_factory`, and rewards that look at them."""

import asyncio
import os
import random
import sqlite3


class Door:
    """It draws its own task."""

    built = 0

    def __init__(self):
        Door.built += 1
        self.api_key, self.corpus = "not-for-the-report", list(range(10_000))

    def reset(self, **row) -> str:
        self.looks, self.row, self.sign = 0, sorted(row), " ".join(random.choices("abcdefghi", k=4))
        return f" {self.sign} yes"

    async def get_reward(self) -> float:
        return min(self.looks, 2) / 2

    async def look(self) -> str:
        """Look behind the door."""
        await asyncio.sleep(0)
        self.looks += 1
        return "yes"


class Tank:
    def __init__(self):
        self._database = sqlite3.connect(":memory:")

    def reset(self, litres, **row) -> None:
        self.litres, self.lid, self.given = int(litres), "shut", "environment" in row

    def get_reward(self) -> float:
        return self.litres / 10

    def pour(self, litres: int, opens: bool = False) -> int:
        """
        Pour water in.

        Args:
            litres: How much,
                in litres.
            opens (bool): Whether the lid stays open.

        Returns:
            The level.
        """
        self.litres = self._database.execute("SELECT ? + ?", (self.litres, litres)).fetchone()[0]
        self.lid = "open" if opens else self.lid
        return self.litres

    def look(self) -> list:
        """Look at the gauge."""
        return [{"type": "image", "image": object()}, {"type": "text", "text": f" {self.litres}"}]


def make_tank() -> Tank:
    return Tank()


class Fragile(Door):
    def __init__(self):
        self.api_key = "not-for-the-report"

    def reset(self, **row):
        if os.path.exists(os.environ["TOY_OUTAGE"]):
            raise ConnectionError("the door is away")
        with open(os.environ["TOY_RESETS"], "a") as log:
            log.write(".")
        return super().reset(**row)


def looks(environments, **columns):
    return [environment.looks for environment in environments]


def breaks_the_door(completions, trainer_state, **columns):
    if trainer_state.global_step == 1 and "TOY_MENDED" not in os.environ:
        open(os.environ["TOY_OUTAGE"], "w").close()
    return [0.0] * len(completions)


def harms_the_server(completions, trainer_state, **columns):
    """In different steps, so that no call meets both faults."""
    if fault := {2: "die", 6: "freeze"}.get(trainer_state.global_step):
        open(os.path.join(os.environ["TOY_SERVER"], fault), "w").close()
        with open(os.path.join(os.environ["TOY_SERVER"], "faults"), "a") as log:
            print(fault, file=log)
    return [0.0] * len(completions)
