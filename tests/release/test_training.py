"""Today's code learns what the release learned from the same seed."""

import shutil

import pytest

from tests.release.support import (
    WEIGHT_TOLERANCE,
    assert_same_metrics,
    assert_same_run,
    command,
    read_csv,
    weight_difference,
)

RELEASES = ["46a96bc"]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["zero3", "quickstart"])
def test_a_new_run_gives_the_metrics_and_weights_of_the_release(cli, release, name):
    """test_extending.py does the same for `lora`, on a backend of its own."""
    shutil.rmtree(f"runs/{name}")
    words = command(name)
    if name == "quickstart":
        # Today's quickstart is another recipe. The release's tested on the values and phrasings that it trained on.
        shutil.copy(release / "conf/experiment/quickstart.yaml", "mine/experiment/released.yaml")
        words = [
            *(word.replace("experiment=quickstart", "experiment=released") for word in words),
            "dataset.hold_out=0",
        ]
        # It also taught calls without line breaks, and took those that no server delivers.
        words += ["reward.call_syntax=tagged", "reward.strict=false", "--config-dir=mine"]
    cli(*words)
    assert_same_run(f"runs/{name}", release / "runs" / name)


def test_one_percent_more_learning_rate_is_noticed_and_is_the_only_difference(cli):
    """This holds the tolerances tight. To `compare`, a setting that was added since must not look like a difference."""
    cli(*command("lora"), "trainer.learning_rate=1.515e-3", "output_dir=runs/new")
    assert weight_difference("runs/new", "runs/lora") > 2 * WEIGHT_TOLERANCE
    with pytest.raises(AssertionError):
        assert_same_metrics("runs/new", "runs/lora")

    assert "different" not in cli("compare", "runs/lora", "runs/new")
    rows = read_csv("compare.csv")
    assert list(rows[0])[:2] == ["trainer.learning_rate", "runs"]
    assert {row["trainer.learning_rate"] for row in rows} == {"0.0015", "0.001515"}
