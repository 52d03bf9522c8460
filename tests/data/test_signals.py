"""Each vendor's own marks for a failed call and for a reply that was cut reach the parsed messages."""

import pytest

from grpo_recipes.data.formats import api_log
from grpo_recipes.data.parsing.messages import read_messages

RESULTS = {
    "anthropic": lambda failed: {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": failed}],
    },
    "bedrock": lambda failed: {
        "role": "user",
        "content": [{"toolResult": {"content": [{"text": "no"}], "status": "error" if failed else "success"}}],
    },
    "langchain": lambda failed: {"type": "tool", "data": {"content": "no", "status": "error" if failed else "success"}},
    "mcp": lambda failed: {"role": "tool", "content": f'{{"content": [], "isError": {str(failed).lower()}}}'},
    "gemini": lambda failed: {
        "role": "user",
        "parts": [{"functionResponse": {"name": "f", "response": {"error" if failed else "output": "no"}}}],
    },
}


@pytest.mark.parametrize("failed", [True, False])
@pytest.mark.parametrize("vendor", RESULTS)
def test_a_result_is_an_error_where_its_vendor_says_so(vendor, failed):
    (result,) = read_messages([RESULTS[vendor](failed)], "messages")
    assert result.get("is_error", False) is failed


RESPONSES = {
    "openai": lambda reason: {"choices": [{"finish_reason": reason, "message": {"content": "Done."}}]},
    "anthropic": lambda reason: {"role": "assistant", "content": "Done.", "stop_reason": reason},
    "bedrock": lambda reason: {"output": {"message": {"role": "assistant", "content": "Done."}}, "stopReason": reason},
    "gemini": lambda reason: {"candidates": [{"content": {"parts": [{"text": "Done."}]}, "finishReason": reason}]},
    "responses": lambda reason: {"output": [{"role": "assistant", "content": "Done."}], "status": reason},
}


@pytest.mark.parametrize(
    ("vendor", "good", "bad"),
    [
        ("openai", "stop", "content_filter"),
        ("openai", None, "a_reason_of_next_year"),
        ("anthropic", "end_turn", "refusal"),
        ("bedrock", "tool_use", "guardrail_intervened"),
        ("gemini", "STOP", "SAFETY"),
        ("responses", "completed", "failed"),
    ],
)
def test_a_reply_is_unfinished_unless_its_reason_is_a_good_one(vendor, good, bad):
    def reply(reason):
        row = {"request": {"messages": [{"role": "user", "content": "Go."}]}, "response": RESPONSES[vendor](reason)}
        return read_messages(api_log.rewrite(row)["messages"], "messages")[-1]

    assert "unfinished" not in reply(good)
    assert reply(bad)["unfinished"] == bad
