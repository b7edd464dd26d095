"""The SQL of Grafana's quality dashboard, and the grants of Grafana's ClickHouse user."""

import re
from contextlib import closing
from xml.etree import ElementTree

import pytest

from infra.kafka import INFRA_DIRECTORY
from surtitle.flywheel.clickhouse import ClickHouseStore
from tests.support.deployment import read_dashboard_queries

GRANTS_PATH = INFRA_DIRECTORY / "grafana" / "clickhouse-user.xml"


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    with closing(ClickHouseStore(tmp_path_factory.mktemp("grafana"), None)) as store:
        yield store


def expand_grafana_macros(sql):
    sql = sql.replace("$__timeInterval(at)", "toStartOfHour(at)")
    return sql.replace("$__timeFilter(at)", "at < now()")


def test_dashboard_queries_run_on_empty_store(empty_store):
    for sql in read_dashboard_queries("quality", "rawSql"):
        assert empty_store.run_query(expand_grafana_macros(sql)) == []


def test_grants_cover_exactly_queried_views_and_their_tables(empty_store):
    dashboard_sql = " ".join(read_dashboard_queries("quality", "rawSql"))
    view_names = set(re.findall(r"FROM (\w+)", dashboard_sql))
    table_names = set()
    for row in empty_store.run_query("SELECT name, as_select FROM system.tables"):
        if row["name"] in view_names:
            table_names.update(re.findall(r"\w+_log", row["as_select"]))
    expected_grants = {f"GRANT SELECT ON surtitle.{name}" for name in view_names | table_names}
    grants = {element.text for element in ElementTree.parse(GRANTS_PATH).iter("query")}
    assert grants == expected_grants
