"""Says what a tool's JSON Schema declares for a value, through `$ref`, `allOf`, `anyOf` and `oneOf`.

References are followed one level at a time, as a value is walked, so a recursive schema is never unfolded.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import JsonValue
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

# The parts that one level may be made of. It ends a loop of references, and unions that multiply.
_MAX_PARTS = 300
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}

# A schema with no reference and no union at its top. Datasets get schemas wrong in any way, so nothing is known of it.
Form = dict[str, Any]


@dataclass(frozen=True)
class Schema:
    """`contents` is a part of `root`, which is a tool's `parameters`."""

    contents: Any
    root: Any

    @classmethod
    def of(cls, parameters: object) -> "Schema":
        return cls(parameters, parameters)

    @cached_property
    def forms(self) -> list[Form]:
        """The alternatives, of which a value must fit one."""
        forms: list[Form] = []
        waiting: list[tuple[Form, list[Any]]] = [({}, [self.contents])]
        for _ in range(_MAX_PARTS):
            form, parts = waiting.pop()
            if not parts:
                forms.append(form)
            else:
                waiting += reversed(self._take_in(form, parts[0], parts[1:]))
            if not waiting:
                return forms
        return [*forms, {}]

    @cached_property
    def types(self) -> list[str]:
        """It is empty if any type is allowed."""
        each = [_types_of(form) for form in self.forms]
        return [name for names in each for name in names] if all(each) else []

    @property
    def has_default(self) -> bool:
        return "default" in self.forms[0]

    @property
    def default(self) -> JsonValue:
        return self.forms[0].get("default")

    @property
    def options(self) -> list[JsonValue]:
        """The only values that are allowed. It is empty if the schema does not list them."""
        each = [[None] if form.get("type") == "null" else _options_of(form) for form in self.forms]
        return [option for options in each for option in options] if all(each) else []

    @property
    def declares_null(self) -> bool:
        return any("null" in _types_of(form) or form.get("nullable") for form in self.forms)

    def takes_type_of(self, value: JsonValue) -> bool:
        if not self.types or type_of(value) in self.types:
            return True
        if type_of(value) == "integer":
            return "number" in self.types
        if isinstance(value, float):
            return value.is_integer() and "integer" in self.types
        return value is None and self.declares_null

    def items(self) -> "Schema":
        found = [form["items"] for form in self.forms if "items" in form and "prefixItems" not in form]
        return Schema(found[0] if len(found) == 1 else {"anyOf": found}, self.root)

    def fields(self, value: dict[str, JsonValue]) -> "Fields":
        """Those of the alternative that fits this object best."""
        objects = [Fields(form, self.root) for form in self.forms if "object" in (_types_of(form) or ["object"])]
        if len(objects) == 1:
            return objects[0]
        return max(objects, key=lambda fields: fields.fit(value), default=Fields({}, self.root))

    def _take_in(self, form: Form, part: Any, rest: list[Any]) -> list[tuple[Form, list[Any]]]:
        """Adds a part's own keywords to the form. What it refers to is still to come, once for each of its choices."""
        if not isinstance(part, dict):
            return [(form, rest)]
        merged = part | form
        if isinstance(part.get("properties"), dict) and isinstance(form.get("properties"), dict):
            merged["properties"] = part["properties"] | form["properties"]
        merged["required"] = _listed(form, "required") + _listed(part, "required")
        referred = [self._referred(part["$ref"])] if "$ref" in part else []
        rest = [*referred, *_listed(part, "allOf"), *rest]
        choices = _listed(part, "anyOf") or _listed(part, "oneOf")
        return [(merged, [choice, *rest]) for choice in choices] or [(merged, rest)]

    def _referred(self, reference: Any) -> Any:
        """The registry holds only this tool, so nothing is fetched. What cannot be found allows any value."""
        try:
            return Registry().resolver_with_root(DRAFT202012.create_resource(self.root)).lookup(reference).contents
        except (Unresolvable, AttributeError, TypeError, ValueError):
            return {}


class Fields:
    """The keys that an object may have."""

    def __init__(self, form: Form, root: Any) -> None:
        properties = form.get("properties")
        self.declared: dict[str, Any] = properties if isinstance(properties, dict) else {}
        self.lists_no_keys = not isinstance(properties, dict)
        self.required = [key for key in _listed(form, "required") if isinstance(key, str)]
        self._others = form.get("additionalProperties")
        self.takes_others = not self.declared or self._others not in (None, False) or "patternProperties" in form
        self._root = root

    def __getitem__(self, key: str) -> Schema:
        return Schema(self.declared.get(key, self._others), self._root)

    def fit(self, value: dict[str, JsonValue]) -> tuple[int, int, int]:
        """A key with listed values tells the members of a union apart best, and then the keys themselves."""
        known = value.keys() & self.declared.keys()
        unlisted = sum(value[key] not in (self[key].options or [value[key]]) for key in known)
        return -unlisted, len(known), -len(self.required - value.keys())


def type_of(value: object) -> str:
    return next((name for kind, name in _TYPES.items() if isinstance(value, kind)), "string")


def _types_of(form: Form) -> list[str]:
    declared = _listed(form, "type") or [form.get("type")]
    if all(name in _TYPES.values() for name in declared):
        return declared
    if "properties" in form:
        return ["object"]
    return [type_of(option) for option in _options_of(form)]


def _options_of(form: Form) -> list[JsonValue]:
    return [form["const"]] if "const" in form else _listed(form, "enum")


def _listed(form: Form, keyword: str) -> list[Any]:
    value = form.get(keyword)
    return value if isinstance(value, list) else []


def names_in(part: JsonValue) -> list[JsonValue]:
    """The names under a schema's `properties` or `required`, which a dataset may lack or get wrong."""
    return list(part) if isinstance(part, dict | list) else []
