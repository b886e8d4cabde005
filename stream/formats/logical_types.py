"""The logical types of a Kafka Connect schema: decimals, dates and times."""

import base64
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

type Converter = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1)
_DAY_NANOSECONDS = 86_400 * 10**9
_MAX_DECIMAL_DIGITS = 1000
_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium."


def build_converter(schema: Any) -> Converter | None:
    """Return a function that converts logical values to text, in place; `None` if `schema` has no logical type.

    The function raises `ValueError`, naming the field, for a value that does not fit its type.
    """
    if not isinstance(schema, dict):
        return None
    name, fields = str(schema.get("name")), schema.get("fields")
    if name == f"{_CONNECT}Decimal":
        parameters = schema.get("parameters")
        return partial(_convert_decimal, parameters.get("scale") if isinstance(parameters, dict) else None)
    if name in _CONVERTERS:
        return _CONVERTERS[name]
    if isinstance(fields, list):
        members = {str(field.get("field")): convert for field in fields if (convert := build_converter(field))}
        return partial(_convert_struct, members) if members else None
    convert = build_converter(schema.get("items", schema.get("values")))
    return convert and partial(_convert_container, convert)


def _convert_struct(members: dict[str, Converter], value: Any) -> Any:
    if isinstance(value, dict):
        for name in [name for name in value if name in members]:
            try:
                value[name] = members[name](value[name])
            except ValueError as error:
                raise ValueError(f"`{name[:80]}`: {error}") from None
    return value


def _convert_container(convert: Converter, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return list(map(convert, value)) if isinstance(value, list) else value


def _convert_decimal(scale: Any, value: Any) -> Any:
    """Decode base64 of a big-endian two's complement integer. With `decimal.format=NUMERIC` it is a number already."""
    if not isinstance(value, str) or value.startswith("__"):
        return value
    try:
        if len(value) > _MAX_DECIMAL_DIGITS or abs(int(scale)) > _MAX_DECIMAL_DIGITS:
            raise ValueError
        unscaled = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
    except ValueError, TypeError:
        raise ValueError(f"{value[:40]!r} is not a base64 decimal with the scale {str(scale)[:20]}") from None
    text = f"{Decimal(f'{unscaled}e{-int(scale)}'):f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _convert_variable_decimal(value: Any) -> Any:
    return _convert_decimal(value.get("scale"), value.get("value")) if isinstance(value, dict) else value


def _convert_time(unit_nanoseconds: int, format_value: Callable[[datetime], str], value: Any) -> Any:
    if type(value) is not int:
        return value
    try:
        return format_value(_EPOCH + timedelta(microseconds=value * unit_nanoseconds // 1000))
    except OverflowError:
        # PostgreSQL's infinite dates arrive as extreme counts.
        return "infinity" if value > 0 else "-infinity"


def _format_timestamp(time: datetime) -> str:
    return f"{time.isoformat()}Z"


def _format_time_of_day(time: datetime) -> str:
    """Hours may exceed 23 or be negative, as in MySQL's `TIME`."""
    hours, remainder = divmod(abs(time - _EPOCH), timedelta(hours=1))
    return f"{'-' * (time < _EPOCH)}{hours:02}{(_EPOCH + remainder).time().isoformat()[2:]}"


_CONVERTERS: dict[str, Converter] = {
    f"{_DEBEZIUM}data.VariableScaleDecimal": _convert_variable_decimal,
    **{
        f"{prefix}Date": partial(_convert_time, _DAY_NANOSECONDS, lambda time: time.date().isoformat())
        for prefix in (_CONNECT, f"{_DEBEZIUM}time.")
    },
    **{
        prefix + kind: partial(_convert_time, unit_nanoseconds, format_value)
        for kind, format_value in (("Timestamp", _format_timestamp), ("Time", _format_time_of_day))
        for prefix, unit_nanoseconds in (
            (_CONNECT, 10**6),
            (f"{_DEBEZIUM}time.", 10**6),
            (f"{_DEBEZIUM}time.Micro", 1000),
            (f"{_DEBEZIUM}time.Nano", 1),
        )
    },
}
