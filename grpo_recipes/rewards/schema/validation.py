"""Validates JSON and XML. No reference, import or entity is ever fetched or read from disk."""

import functools
import io
import itertools
import json
import warnings
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, tostring

import jsonschema
import referencing
import regex
import xmlschema
from jsonschema.protocols import Validator
from jsonschema_specifications import REGISTRY
from referencing.jsonschema import DRAFT202012

_MOST_ERRORS = 20
_CLOSED: dict[str, Any] = {"allow": "none", "defuse": "always"}


def inspect(kind: str, schema: str) -> dict[str, str | None]:
    """An `error` if the schema cannot be used, or else an `empty` value that it accepts."""
    try:
        if kind == "xsd":
            empties = [tostring(Element(name), "unicode") for name in _roots(schema)]
        else:
            contents = _json_schema(schema).schema
            resource = DRAFT202012.detect(contents).create_resource(contents)
            _resolve_references(REGISTRY.resolver_with_root(resource), resource)
            empties = ["{}", "[]", '""', "null"]
    except referencing.exceptions.Unresolvable as error:
        return {"error": f"it refers to {error.ref}, which is not part of it, and nothing is fetched"}
    except Exception as error:  # Both libraries raise many types for a schema that is wrong.
        return {"error": str(getattr(error, "message", error)).strip().partition("\n")[0]}
    return {"empty": next((text for text in empties if count_errors(kind, schema, text) == 0), None)}


def count_errors(kind: str, schema: str, text: str) -> int | None:
    """None for text that cannot be read at all.

    A document of the wrong kind has only that one error, and must not pass for nearly right.
    """
    validator = _xsd(schema) if kind == "xsd" else _json_schema(schema)
    try:
        if kind == "xsd":
            document = xmlschema.XMLResource(io.StringIO(text), **_CLOSED)
            if document.root.tag not in _roots(schema):
                return _MOST_ERRORS
            return len(list(itertools.islice(validator.iter_errors(document, use_location_hints=False), _MOST_ERRORS)))
        errors = list(itertools.islice(validator.iter_errors(json.loads(text)), _MOST_ERRORS))
        return _MOST_ERRORS if any(error.validator == "type" and not error.path for error in errors) else len(errors)
    except (MemoryError, RecursionError):
        raise
    except Exception:
        return None


def _roots(schema: str) -> list[str]:
    """The library also lists the elements of XSD itself."""
    return [name for name in _xsd(schema).maps.elements if not name.startswith("{http://www.w3.org/2001/XMLSchema}")]


@functools.lru_cache(maxsize=32)
def _xsd(schema: str) -> xmlschema.XMLSchema11:
    # An import or an include that is not loaded is otherwise only a warning.
    with warnings.catch_warnings(action="error", category=xmlschema.exceptions.XMLSchemaWarning):
        return xmlschema.XMLSchema11(io.StringIO(schema), **_CLOSED)


@functools.lru_cache(maxsize=32)
def _json_schema(text: str) -> Validator:
    schema = json.loads(text)
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    draft.check_schema(schema, format_checker=None)
    # In place, since the library goes back to a draft's own class wherever a schema names one.
    draft.VALIDATORS["pattern"] = _pattern
    # The newest draft's formats, since people write `date` and `uuid` under drafts that lack them.
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    return draft(schema, registry=referencing.Registry(), format_checker=formats)


def _pattern(validator: Validator, pattern: str, value: object, _schema: object) -> Iterator[Exception]:
    """JSON Schema's patterns may have Unicode properties, which `re` lacks."""
    if validator.is_type(value, "string") and not regex.search(pattern, value):
        yield jsonschema.ValidationError("does not match")


def _resolve_references(resolver: Any, resource: referencing.Resource) -> None:
    reference = resource.contents.get("$ref") if isinstance(resource.contents, dict) else None
    if isinstance(reference, str):
        resolver.lookup(reference)
    for child in resource.subresources():
        _resolve_references(resolver.in_subresource(child), child)
