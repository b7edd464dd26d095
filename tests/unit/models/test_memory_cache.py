"""Eviction and concurrent loads in the in-memory model cache."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from surtitle.models.errors import ModelError
from surtitle.models.memory_cache import ModelCache

TIMEOUT_S = 10
THREAD_COUNT = 8


class FakeModel:
    """An object that supports weak references."""


class BlockingLoader:
    """A load function that counts its calls and blocks until `can_finish` is set."""

    def __init__(self):
        self.models = []
        self.has_started = threading.Event()
        self.can_finish = threading.Event()

    def __call__(self):
        model = FakeModel()
        self.models.append(model)
        self.has_started.set()
        assert self.can_finish.wait(TIMEOUT_S)
        return model


@pytest.fixture
def cache():
    return ModelCache(max_size=2)


@pytest.fixture
def blocked_load(cache):
    """Keeps a load of the key "blocked" running during the test."""
    loader = BlockingLoader()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(cache.get_or_load, "blocked", loader)
        assert loader.has_started.wait(TIMEOUT_S)
        yield future
        loader.can_finish.set()


def test_get_or_load_from_concurrent_threads_loads_once(cache):
    loader = BlockingLoader()
    barrier = threading.Barrier(THREAD_COUNT + 1)

    def load_after_barrier():
        barrier.wait(TIMEOUT_S)
        return cache.get_or_load("model", loader)

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        futures = [executor.submit(load_after_barrier) for _ in range(THREAD_COUNT)]
        barrier.wait(TIMEOUT_S)
        assert loader.has_started.wait(TIMEOUT_S)
        loader.can_finish.set()
        models = [future.result() for future in futures]

    assert len(loader.models) == 1
    assert models == loader.models * THREAD_COUNT


def test_get_or_load_during_load_of_other_model_does_not_block(cache, blocked_load):
    assert isinstance(cache.get_or_load("other", FakeModel), FakeModel)
    assert not blocked_load.done()


def test_get_during_load_returns_none_without_blocking(cache, blocked_load):
    assert cache.get("blocked") is None
    assert not blocked_load.done()


def test_get_or_load_after_failure_loads_again(cache):
    def raise_model_error():
        raise ModelError("download failed")

    with pytest.raises(ModelError):
        cache.get_or_load("model", raise_model_error)

    assert isinstance(cache.get_or_load("model", FakeModel), FakeModel)


def test_put_beyond_max_size_evicts_least_recently_used_model(cache):
    cache.put("first", FakeModel())
    cache.put("second", FakeModel())
    cache.get("first")

    cache.put("third", FakeModel())

    assert cache.get("second") is None
    assert cache.get("first") is not None
    assert cache.get("third") is not None


def test_get_or_load_of_evicted_model_in_use_returns_same_instance(cache):
    model_in_use = cache.get_or_load("first", FakeModel)
    cache.put("second", FakeModel())
    cache.put("third", FakeModel())

    assert cache.get_or_load("first", FakeModel) is model_in_use


def test_put_of_one_model_under_several_keys_uses_one_slot(cache):
    cache.put("other", FakeModel())
    multilingual_model = FakeModel()

    for language_pair in ("zh-ja", "zh-ko", "ja-ko"):
        cache.put(language_pair, multilingual_model)

    assert cache.get("other") is not None
