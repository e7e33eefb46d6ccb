"""Validation of user options against their declarations."""

import difflib
import reprlib
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from dlsm.engine.config.options import DataSource, get_options
from dlsm.engine.errors import DlsmError

# By pydantic's error type. The fields are those of the error's context.
_CONSTRAINT_DESCRIPTIONS = {
    "greater_than_equal": "at least {ge:,}",
    "less_than_equal": "at most {le:,}",
    "finite_number": "a finite number",
    "literal_error": "{expected}",
    "too_short": "at least {min_length} value",
    "too_long": "at most {max_length} values",
    "missing": "more values",
}
_TYPE_DESCRIPTIONS = {
    "bool_type": "a boolean",
    "int_type": "an integer",
    "float_type": "a number",
    "string_type": "a string",
    "list_type": "a list",
    "tuple_type": "a list",
}


def validate_options[Group](group: type[Group], values: Mapping[str, Any]) -> Group:
    """Return `values` with the defaults of `group`, a `TypedDict` of options, filled in.

    Raises:
        DlsmError: A name is unknown, or a value has the wrong type or is out of bounds.
    """
    group_type: type = group  # mypy does not consider `type[Group]` hashable.
    options = get_options(group_type)
    check_option_names(values, options)
    complete = {name: option.default for name, option in options.items()}
    for name, value in values.items():
        is_data_source = group.__annotations__[name].__origin__ is DataSource
        is_numpy_value = hasattr(value, "tolist") and not is_data_source
        complete[name] = value.tolist() if is_numpy_value else value
    try:
        return cast(Group, _build_adapter(group_type).validate_python((complete,))[0])
    except ValidationError as error:
        raise DlsmError(_describe_error(error, complete)) from None


def select_options[Group](group: type[Group], values: Mapping[str, Any]) -> Group:
    """Return those of `values` that `group` declares, validated and with its defaults filled in."""
    group_type: type = group
    return validate_options(group, {name: values[name] for name in get_options(group_type) if name in values})


def check_option_names(names: Collection[str], valid_names: Collection[str]) -> None:
    """Raise `DlsmError` for the first of `names` that is not in `valid_names`, and suggest the closest one."""
    for name in names:
        if name not in valid_names:
            closest = difflib.get_close_matches(name, valid_names, n=1)
            remedy = f"did you mean {closest[0]!r}?" if closest else f"expected one of {', '.join(valid_names)}."
            raise DlsmError(f"Unknown option {name!r}; {remedy}")


@cache
def _build_adapter(group: type) -> TypeAdapter[Any]:
    # pydantic accepts a configuration for a TypedDict only through an enclosing type.
    return TypeAdapter(tuple[group], config=ConfigDict(strict=True, allow_inf_nan=False))  # type: ignore[valid-type]


def _describe_error(error: ValidationError, values: Mapping[str, Any]) -> str:
    """Describe the first invalid option. For a union, a violated bound is preferred to the type mismatches."""
    name = str(error.errors()[0]["loc"][1])
    details = [detail for detail in error.errors() if detail["loc"][1] == name]
    prefix = f"Invalid `{name}={reprlib.Repr(maxstring=80).repr(values[name])}`"
    for detail in details:
        if detail["type"] in _CONSTRAINT_DESCRIPTIONS:
            expected = _CONSTRAINT_DESCRIPTIONS[detail["type"]].format(**detail.get("ctx", {}))
            return f"{prefix}: expected {expected}."
    # An error in an element of a sequence has a longer location than the mismatches of the union's other members.
    element_errors = [detail for detail in details if isinstance(detail["loc"][-1], int)]
    mismatches = element_errors or details
    expected = " or ".join(dict.fromkeys(_TYPE_DESCRIPTIONS.get(detail["type"], "a path") for detail in mismatches))
    return f"{prefix}: expected {expected}, not {type(mismatches[0]['input']).__name__}."
