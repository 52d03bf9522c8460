import pytest

from grpo_recipes import Hardware
from grpo_recipes.backends.local import _environment

WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


@pytest.mark.parametrize(
    ("own", "platform", "expected"),
    [
        ({}, "darwin", {"KMP_BLOCKTIME"}),
        ({}, "linux", set()),
        # A block time would win over the policy.
        ({"OMP_WAIT_POLICY": "ACTIVE"}, "darwin", {"OMP_WAIT_POLICY"}),
        ({"KMP_BLOCKTIME": "7"}, "darwin", {"KMP_BLOCKTIME"}),
    ],
)
def test_on_macos_threads_do_not_spin_unless_the_person_has_chosen(monkeypatch, own, platform, expected):
    monkeypatch.setattr("sys.platform", platform)
    for name in WAITING:
        monkeypatch.delenv(name, raising=False)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    environment = _environment(Hardware(1, 1, None, 8, 8))
    assert environment.keys() & WAITING == expected
    assert own.items() <= environment.items()
