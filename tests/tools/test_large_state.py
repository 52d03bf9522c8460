"""`reward=state` sees every change, also in a large attribute or a pydantic model."""

from dataclasses import replace

import pytest

from grpo_recipes.rewards.environment import final_state
from tests.support import runs
from tests.support.episodes import call, play, row

SHOP = '''
from pydantic import BaseModel

class Order(BaseModel):
    is_open: bool = True

class Shop:
    def __init__(self, size: int):
        self.orders = {str(number): Order() for number in range(size)}

    def cancel(self, order: str) -> None:
        """Cancel an order."""
        self.orders[order].is_open = False
'''


@pytest.mark.parametrize("size", [3, 6000])
@pytest.mark.parametrize(("cancelled", "is_correct"), [("1", True), ("12", False)])
def test_only_the_expected_change_is_correct(tmp_path, monkeypatch, size, cancelled, is_correct):
    (tmp_path / "large_shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(tmp_path)
    run = runs.compose("tools.use.shop._target_=large_shop.Shop", f"tools.use.shop.size={size}")
    example = replace(row(), answer={"expected_state": {"orders": {"1": {"is_open": False}}}})
    episode = play(run, [call("cancel", order=order) for order in cancelled], example)
    assert final_state(episode, example).correct == is_correct
