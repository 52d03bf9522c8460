"""Tells from a tool's result whether the call failed. A result that only mentions an error is no failure."""

import re

from grpo_recipes.data.parsing.signals import names_an_error
from grpo_recipes.data.parsing.values import BadRow, parsed

_OPENINGS = (
    r"\[(?:tool )?error\]|<(?:tool_use_|tool_)?error>",
    r"(?!no |standard |mean )(?:\w+ ){0,2}(?:error|exception)(?: code:?)?(?: \(?-?\d+\)?)? ?(?::|!|- |$)"
    r"(?!\s*(?:none|null|false|[\d.%]+)\W*$)",
    r"(?-i:[\w.]*[a-zA-Z](?:Error|Exception))(?::|\(|$)",
    r"error (?:executing|calling|invoking|running|while|when|during|occurred|in (?:tool|call|function))\b",
    r"error (?!handling|logging|tracking|reporting|monitoring)\w+ing\b[^\n:]{0,80}:",
    r"an? (?:\w+ )?(?:error|exception) (?:has )?occurred|traceback \(most recent call last\)",
    r"\d+ validation errors? for\b|invalid (?:arguments?|parameters?|params|input|request)\b|unknown tool\b",
    r"(?:failed|unable) to \w|(?:(?:tool|function|call|execution|request|validation) ){0,2}failed ?(?::|\.?$| with\b)",
    r"(?:http(?:/[\d.]+)? )?[45]\d\d:? (?:bad |not found|unauthori|forbidden|conflict|unprocessable|too many|internal"
    r"|service unavailable|gateway time|client error|server error)",
)
_ERROR_TEXT = re.compile(rf"[\s*#❌⚠\ufe0f]*(?:{'|'.join(_OPENINGS)})", re.IGNORECASE)
# Keys are compared in lower case and without `_`, so that these cover `isError` and `is_error` alike.
_ERROR_KEYS = ("error", "err", "iserror", "errormessage", "errormsg", "errortype", "errorcode", "exception")
_SUCCESS_KEYS = ("ok", "success", "successful")
_STATUS_KEYS = ("status", "statuscode", "httpstatus")
_WRAPPERS = ("result", "response", "output", "content", "text", "value", "body", "message", "detail")
# An object with no other keys is about the call itself, and not a record that the tool looked up.
_ABOUT_THE_CALL = {
    *(*_ERROR_KEYS, *_SUCCESS_KEYS, *_STATUS_KEYS, *_WRAPPERS),
    *("errors", "code", "type", "msg", "reason", "details", "title", "hint", "name", "tool", "toolcallid", "requestid"),
}


def is_error(result: object) -> bool:
    if isinstance(result, str):
        return _is_error_text(result.strip())
    if isinstance(result, list):
        return len(result) == 1 and _is_error_item(result[0])
    if isinstance(result, dict):
        return _is_error_object({re.sub("[_-]", "", str(key).lower()): value for key, value in result.items()})
    return False


def _is_error_text(text: str) -> bool:
    if text.startswith(("{", "[", '"')):
        try:
            return is_error(parsed(text, "a result"))
        except BadRow:
            text = text.strip('"')
    return bool(_ERROR_TEXT.match(text))


def _is_error_item(item: object) -> bool:
    """A list of records is what a search found, also if the one record is of an error."""
    return isinstance(item, dict) and set(item) <= _ABOUT_THE_CALL and is_error(item)


def _is_error_object(fields: dict[str, object]) -> bool:
    statuses = {str(fields[key]).lower() for key in _STATUS_KEYS if isinstance(fields.get(key), str | int)}
    flags = {str(fields[key]).lower() for key in _SUCCESS_KEYS if key in fields}
    if "true" in flags:
        return False
    if (
        "false" in flags
        or fields.get("status") == "error"
        or any(names_an_error(fields.get(key)) for key in _ERROR_KEYS)
    ):
        return True
    if any(value is not None for key, value in fields.items() if key not in _ABOUT_THE_CALL):
        return False
    if any(re.fullmatch(r"error|fail(ed|ure)?|[45]\d\d", status) for status in statuses):
        return True
    codes = [fields.get("error"), fields.get("errorcode")]
    if any(type(code) is int and code for code in codes) or names_an_error(fields.get("errors")):
        return True
    return any(is_error(fields.get(key)) for key in _WRAPPERS)
