"""A typed group of settings, and the plain messages for values that it refuses."""

from collections.abc import Iterator, Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from flower_amc.errors import InputError, nearest


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    """Declare a key: its default, its meaning, and pydantic's limits (`ge`, `gt`, `le`, `lt`)."""
    return Field(default, description=meaning, **limits)


class Section(BaseModel):
    """Subclass it to declare settings. A field `snr_db` is the key `snr-db`."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and not {bool, Any} & {kind, *get_args(kind)}:
            raise ValueError("true and false are not valid here")
        return value

    @classmethod
    def declared(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        """Every key, dotted, with its definition."""
        for field in cls.model_fields.values():
            if isinstance(field.default, Section):
                yield from field.default.declared(f"{prefix}{field.alias}.")
            elif not field.exclude:
                yield f"{prefix}{field.alias}", field

    @classmethod
    def picked(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate those of `values` that it declares."""
        own = {field.alias for field in cls.model_fields.values()}
        return cls.checked({key: value for key, value in values.items() if key in own}, prefix)

    @classmethod
    def checked(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate nested `values`, raising an InputError that names the first bad key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        key = prefix + ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            known = [name for name, _ in cls.declared(prefix)]
            raise InputError(f"Unknown setting '{key}'.{nearest(key, known)}")
        if fault["type"] == "missing":
            raise InputError(f"The setting '{key}' is required.")
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if isinstance(fault["input"], dict):
            raise InputError(f"{reason}.")
        raise InputError(f"Bad value {fault['input']!r} for '{key}': {reason}.")
