"""The one cattrs converter: closed objects, no coercion, and no null for an absent field."""

import json
from collections.abc import Callable
from types import GenericAlias
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs
import cattrs
import orjson
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from nunchi_actors.errors import ContractError

from .authorization import AuthorizationRecord
from .documents import (
    AttentionBody,
    BypassedBody,
    Decision,
    ErroredBody,
    Event,
    Fetch,
    JudgedBody,
    Page,
    Receipt,
)

Hook = Callable[[Any, Any], Any]

converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def _need(holds: object, what: str) -> None:
    if not holds:
        raise ContractError(f"must be {what}")


def _generic(origin: object) -> Callable[[Any], bool]:
    return lambda annotation: get_origin(annotation) == origin


def _exactly(types: tuple[type, ...], what: str) -> Hook:
    def structure(value: Any, _: Any) -> Any:
        _need(type(value) in types, what)
        return value

    return structure


def _integer(value: Any, _: Any) -> int:
    _need(type(value) is int or (type(value) is float and value.is_integer()), "an integer")
    return int(value)


def _literal(literal: Any) -> Hook:
    choices = get_args(literal)

    def structure(value: Any, _: Any) -> Any:
        for choice in choices:
            if choice == value and isinstance(choice, bool) == isinstance(value, bool):
                return choice
        raise ContractError("must be " + " or ".join(map(json.dumps, choices)))

    return structure


def _constrained(annotated: Any) -> Hook:
    base, must = get_args(annotated)
    inner = converter.get_structure_hook(base)

    def structure(value: Any, _: Any) -> Any:
        value = inner(value, base)
        _need(must.holds(value), must.be)
        return value

    return structure


def _array(array: Any) -> Hook:
    as_list: Any = GenericAlias(list, get_args(array)[0])
    items = converter.get_structure_hook(as_list)

    def structure(value: Any, _: Any) -> tuple[Any, ...]:
        _need(isinstance(value, (list, tuple)), "an array")
        return tuple(items(value, as_list)) if value else ()

    return structure


def _map(value: Any, mapping: Any) -> dict[Any, Any]:
    _need(isinstance(value, dict), "an object")
    key_type, value_type = get_args(mapping)
    return {
        converter.structure(key, key_type): converter.structure(item, value_type)
        for key, item in value.items()
    }


def _wire_fields(cls: Any) -> list["attrs.Attribute[Any]"]:
    return [field for field in attrs.fields(cls) if not field.metadata.get("beside")]


def _closed_object(cls: Any) -> Hook:
    optional = {field.name for field in _wire_fields(cls) if field.default is None}
    required = {field.name for field in _wire_fields(cls)} - optional
    beside: dict[str, Any] = {
        field.name: override(omit=True)
        for field in attrs.fields(cls)
        if field.name not in optional | required
    }
    generated = make_dict_structure_fn(cls, converter, **beside)

    def structure(value: Any, _: Any) -> Any:
        _need(isinstance(value, dict), "an object")
        if missing := required - value.keys():
            raise ContractError(f"lacks {', '.join(sorted(missing))}")
        if unknown := value.keys() - required - optional:
            raise ContractError(f"has no field {', '.join(sorted(map(ascii, unknown)))[:200]}")
        if nulls := [name for name in optional & value.keys() if value[name] is None]:
            raise ContractError(f"must leave out {', '.join(sorted(nulls))} rather than give null")
        return generated(value, cls)

    return structure


def _document(cls: Any) -> Callable[[Any], dict[str, Any]]:
    overrides: dict[str, Any] = {
        field.name: override(
            omit=field not in _wire_fields(cls), omit_if_default=field.default is None
        )
        for field in attrs.fields(cls)
    }
    return make_dict_unstructure_fn(cls, converter, **overrides)


def _union(union: Any, choose: Callable[[dict[str, Any]], Any]) -> None:
    def structure(value: Any, _: Any) -> Any:
        _need(isinstance(value, dict), "an object")
        return converter.structure(value, choose(value))

    converter.register_structure_hook(union, structure)


def _tagged_union(union: Any, tag: str) -> None:
    members = {attrs.fields_dict(cls)[tag].default: cls for cls in get_args(union)}

    def choose(value: dict[str, Any]) -> Any:
        if not isinstance(value.get(tag), str) or value[tag] not in members:
            raise ContractError(f"{tag} must be one of {', '.join(map(str, members))}")
        return members[value[tag]]

    _union(union, choose)


def _attention_body(value: dict[str, Any]) -> Any:
    if "error" in value:
        return ErroredBody
    return BypassedBody if "classifier_not_invoked" in value else JudgedBody


converter.register_structure_hook(str, _exactly((str,), "a string"))
converter.register_structure_hook(bool, _exactly((bool,), "true or false"))
converter.register_structure_hook(float, _exactly((int, float), "a number"))
converter.register_structure_hook(int, _integer)
converter.register_structure_hook_factory(_generic(Literal), _literal)
converter.register_structure_hook_factory(_generic(tuple), _array)
converter.register_structure_hook_func(_generic(dict), _map)
converter.register_structure_hook_factory(attrs.has, _closed_object)
converter.register_structure_hook_factory(_generic(Annotated), _constrained)
converter.register_unstructure_hook_factory(attrs.has, _document)
_tagged_union(Event, "type")
_tagged_union(Decision, "status")
_tagged_union(Receipt, "stage")
_tagged_union(AuthorizationRecord, "kind")
_union(AttentionBody, _attention_body)
_union(Fetch | Page, lambda value: Page if "events" in value else Fetch)


def structure(document: object, shape: Any) -> Any:
    """Build `shape` (a V2 class, or a union or container of them), or raise `ContractError`."""
    try:
        return converter.structure(document, shape)
    except (ContractError, cattrs.BaseValidationError) as error:
        problems = cattrs.transform_error(error, format_exception=lambda inner, _: str(inner))
        located = (": ".join(reversed(problem.rsplit(" @ ", 1))) for problem in problems[:10])
        raise ContractError("; ".join(located)) from None


def dump(document: object) -> dict[str, Any]:
    """The JSON object for a V2 document, or for any part of one."""
    result = converter.unstructure(document)
    if not isinstance(result, dict):
        raise ContractError(f"{type(document).__name__} is not a V2 document")
    return result


def to_json(value: object) -> str:
    """Compact JSON for data that is known to be plain. The limits count this form's bytes."""
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:  # Half a surrogate pair, a huge integer, or deep nesting.
        return strict_json(value)


def strict_json(value: object) -> str:
    """Compact JSON for other people's data. Unlike `to_json`, it raises for NaN or a date."""
    return _encode(value)
