"""msgspec exposes the key path of a validation error only in its message, whose format these tests pin."""

import msgspec
import pytest

from hinstream.state.common.config import split_validation_error


class Limits(msgspec.Struct):
    counts: list[int]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"counts": [1, "x"]}, (".counts[1]", "expected `int`, got `str`")),
        ({}, ("", "object missing required field `counts`")),
    ],
)
def test_validation_error_splits_into_key_path_and_cause(value, expected):
    with pytest.raises(msgspec.ValidationError) as raised:
        msgspec.convert(value, Limits)
    assert split_validation_error(raised.value) == expected
