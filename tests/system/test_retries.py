import pytest

from grpo_recipes.system.retries import retry


@pytest.fixture
def pauses(monkeypatch):
    made = []
    monkeypatch.setattr("tenacity.nap.time.sleep", made.append)
    return made


def attempts(*outcomes):
    """Raises or returns each in turn."""
    remaining = iter(outcomes)

    def attempt():
        outcome = next(remaining)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return retry(attempt, (1, 5), lambda error: isinstance(error, ConnectionError))


def test_a_call_is_repeated_until_it_succeeds(pauses):
    assert attempts(ConnectionError(), "reply") == "reply"
    assert pauses == [1]


def test_the_last_error_is_raised_after_the_last_pause(pauses):
    with pytest.raises(ConnectionError, match="third"):
        attempts(ConnectionError("first"), ConnectionError("second"), ConnectionError("third"), "reply")
    assert pauses == [1, 5]


def test_another_error_is_not_repeated(pauses):
    with pytest.raises(PermissionError):
        attempts(PermissionError(), "reply")
    assert pauses == []
