"""Validates untrusted input against a msgspec type."""

import msgspec

from surtitle.errors import InvalidEventError

# What msgspec raises for malformed input. Deeply nested JSON causes a RecursionError.
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

# An error message can quote the input, so it is truncated.
_MAX_ERROR_LENGTH = 200


def validate_fields[T](struct_type: type[T], /, **fields: object) -> T:
    """Construct a `struct_type` from user-supplied `fields`, coercing strings where necessary."""
    try:
        return msgspec.convert(fields, struct_type, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidEventError(str(error)) from None


def decode_json[T](struct_type: type[T], text: bytes | str) -> T:
    """Decode the user-supplied JSON `text` as a `struct_type`."""
    try:
        return msgspec.json.decode(text, type=struct_type)
    except DECODE_ERRORS as error:
        raise InvalidEventError(str(error)[:_MAX_ERROR_LENGTH]) from None
