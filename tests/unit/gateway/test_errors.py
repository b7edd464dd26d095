"""The escaping of error messages, which can quote user input, for the `dg-error` header."""

from hypothesis import example, given, strategies

from surtitle.gateway.errors import MAX_HEADER_VALUE_LENGTH, escape_header_value


@given(strategies.text())
@example("line\r\nbreak")
@example("\udcff")
def test_escape_header_value_returns_printable_ascii(text):
    header_value = escape_header_value(text)
    assert header_value.isascii()
    assert header_value.isprintable()


def test_escape_header_value_truncates_after_escaping():
    header_value = escape_header_value("会" * MAX_HEADER_VALUE_LENGTH)
    assert len(header_value) == MAX_HEADER_VALUE_LENGTH
