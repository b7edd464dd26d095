"""Checks that the members of Faust and aiokafka which `faust_compat` relies on still exist."""

import inspect

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.group_coordinator import GroupCoordinator
from faust.transport.consumer import ThreadDelegateConsumer
from faust.transport.drivers import aiokafka as aiokafka_driver

from surtitle.streams import faust_compat

# The members that `faust_compat` adds, as opposed to overriding them.
NEW_MEMBER_NAMES = {"leave_group", "rejoin_group", "_get_committable_offsets"}


def list_overrides():
    """Return a pytest parameter for each method or attribute that a subclass defines."""
    overrides = []
    for subclass in vars(faust_compat).values():
        if not inspect.isclass(subclass) or subclass.__module__ != faust_compat.__name__:
            continue
        for name in vars(subclass):
            is_generated = name.startswith(("__", "_abc_")) or name == "_tasks"
            if not is_generated and name not in NEW_MEMBER_NAMES:
                overrides.append(pytest.param(subclass, name, id=f"{subclass.__name__}.{name}"))
    return overrides


def list_overridden_methods():
    return [override for override in list_overrides() if is_method(*override.values)]


def is_method(subclass, name):
    return inspect.isfunction(vars(subclass)[name])


def get_upstream_class(subclass):
    return next(base for base in subclass.__mro__ if base.__module__ != faust_compat.__name__)


@pytest.mark.parametrize(("subclass", "name"), list_overrides())
def test_overridden_name_exists_upstream(subclass, name):
    assert hasattr(get_upstream_class(subclass), name)


@pytest.mark.parametrize(("subclass", "name"), list_overridden_methods())
def test_overridden_method_matches_upstream_signature(subclass, name):
    method = getattr(subclass, name)
    upstream_method = getattr(get_upstream_class(subclass), name)
    upstream_parameters = inspect.signature(upstream_method).parameters
    assert list(inspect.signature(method).parameters) == list(upstream_parameters)
    assert inspect.iscoroutinefunction(method) == inspect.iscoroutinefunction(upstream_method)


@pytest.mark.parametrize(
    ("upstream_class", "name"),
    [
        (AIOKafkaConsumer, "_fetch_max_wait_ms"),
        (AIOKafkaConsumer, "_coordinator"),
        (GroupCoordinator, "_do_heartbeat"),
        (GroupCoordinator, "maybe_leave_group"),
        (ThreadDelegateConsumer, "_thread"),
        (aiokafka_driver.AIOKafkaConsumerThread, "_ensure_consumer"),
    ],
)
def test_accessed_member_exists_upstream(upstream_class, name):
    # An instance attribute exists only in the source of the class.
    assert hasattr(upstream_class, name) or f"self.{name} =" in inspect.getsource(upstream_class)
