"""Writes machine-readable output as UTF-8, regardless of the locale."""

import click
import msgspec


def print_utf8(text: str) -> None:
    """Write `text` to standard output without appending a newline."""
    click.echo(text.encode(), nl=False)


def print_json(value: object) -> None:
    """Write `value` to standard output as one line of JSON."""
    click.echo(msgspec.json.encode(value))
