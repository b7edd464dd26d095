"""Tests of batch error isolation."""

from surtitle.streams.stage import run_batch_isolated


def invert_numbers(numbers):
    return [1 / number for number in numbers]


def test_run_batch_isolated_returns_error_only_for_failing_request():
    first, second, third = run_batch_isolated(invert_numbers, [2, 0, 4])
    assert first == 0.5
    assert isinstance(second, ZeroDivisionError)
    assert third == 0.25
