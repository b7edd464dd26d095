"""The Prometheus configuration and alert rules, checked with `promtool`."""

import re

from tests.support.deployment import ALERT_RULES_PATH, run_tool

RULE_TESTS_PATH = ALERT_RULES_PATH.with_suffix(".test.yml")


def test_prometheus_config_is_valid():
    run_tool("promtool", "check", "config", ALERT_RULES_PATH.with_name("prometheus.yml"))


def test_alert_rules_pass_their_rule_tests():
    run_tool("promtool", "test", "rules", RULE_TESTS_PATH)


def test_every_alert_has_rule_test():
    defined_alerts = set(re.findall(r"alert: (\w+)", ALERT_RULES_PATH.read_text()))
    tested_alerts = set(re.findall(r"alertname: (\w+)", RULE_TESTS_PATH.read_text()))
    assert defined_alerts == tested_alerts
