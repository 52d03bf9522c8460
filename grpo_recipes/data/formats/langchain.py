"""LangChain's messages, as `dumpd`, `messages_to_dict` and `model_dump` write them, and its results of a model."""

from typing import Any

from grpo_recipes.data.parsing.parts import Response

_TYPES = ("human", "ai", "system", "tool", "function", "AIMessageChunk")


def messages_in(listed: list[Any]) -> list[object] | None:
    # A chat model is traced with a batch of conversations, which has one.
    if len(listed) == 1 and isinstance(listed[0], list):
        listed = listed[0]
    if not any(map(_is_own, listed)):
        return None
    return [_unwrapped(given) if _is_own(given) else given for given in listed]


def response_in(body: dict[str, Any]) -> Response | None:
    match body:
        case {"generations": [[{"message": dict(message)} as first, *_], *_] | [{"message": dict(message)} as first]}:
            info = first.get("generation_info") or first.get("generationInfo")
            return Response([message], info.get("finish_reason") if isinstance(info, dict) else None)
        case {"type": "ai"} | {"type": "constructor", "id": [*_, "AIMessage" | "AIMessageChunk"]}:
            return Response([body])
    return None


def _is_own(message: Any) -> bool:
    match message:
        case {"type": "constructor", "id": [*_, str(name)], "kwargs": dict()}:
            return "Message" in name
        case {"additional_kwargs": dict()} | {"role": _, "data": {"content": _}}:
            return True
        case {"type": str(kind)} if "role" not in message:
            return kind in _TYPES and ("content" in message or isinstance(message.get("data"), dict))
    return False


def _unwrapped(given: dict[str, Any]) -> dict[str, Any]:
    message = dict(given)
    if given.get("type") == "constructor":
        kind = message.pop("id")[-1].partition("Message")[0].lower()
        message = message.pop("kwargs") | message | {"type": kind}
    # The vendor's own fields are kept apart.
    for wrapper in ("data", "additional_kwargs"):
        if isinstance(message.get(wrapper), dict):
            inner = message.pop(wrapper)
            message = inner | {key: value for key, value in message.items() if value != [] or key not in inner}
    if message.get("invalid_tool_calls"):
        message["tool_calls"] = [*message.get("tool_calls", ()), *message["invalid_tool_calls"]]
    role = message.get("role") or str(message.get("type")).replace("AIMessageChunk", "ai")
    return message | {"role": role}
