import pytest

from grpo_recipes import Hardware
from grpo_recipes.backends.local import _environment

WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


@pytest.mark.parametrize(
    ("own", "gpu", "expected"),
    [
        ({}, None, {"GOMP_SPINCOUNT", "KMP_BLOCKTIME"}),
        ({}, "A100", set()),
        # A spin count would win over the policy.
        ({"OMP_WAIT_POLICY": "ACTIVE"}, None, {"OMP_WAIT_POLICY"}),
        ({"GOMP_SPINCOUNT": "7"}, None, {"GOMP_SPINCOUNT"}),
    ],
)
def test_a_cpus_threads_spin_briefly_unless_the_person_has_chosen(monkeypatch, own, gpu, expected):
    for name in WAITING:
        monkeypatch.delenv(name, raising=False)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    environment = _environment(Hardware(1, 1, gpu, 8, 8))
    assert environment.keys() & WAITING == expected
    assert own.items() <= environment.items()
