"""Tests of the validation of the flywheel's settings."""

from pathlib import Path

import pytest

from surtitle.flywheel.settings import FlywheelSettings


def test_general_sets_rejects_key_that_is_not_a_language_pair():
    with pytest.raises(ValueError, match="pairs such as en-de"):
        FlywheelSettings(general_sets={"german": Path("german.csv")})


@pytest.mark.parametrize(
    ("field_name", "value"),
    [("epochs", 0), ("learning_rate", float("nan")), ("canary_percent", 100)],
)
def test_out_of_range_value_error_names_field_and_value(field_name, value):
    with pytest.raises(ValueError, match=f"{field_name} must be .*, got {value}"):
        FlywheelSettings(**{field_name: value})
