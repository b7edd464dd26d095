"""The process's in-memory cache of loaded models."""

import threading
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache


class ModelCache:
    """A thread-safe LRU cache that keeps the `max_size` most recently used models in memory.

    Keys reference their models weakly, and the LRU counts distinct models. A model with several
    keys therefore uses one slot, and an evicted model that a caller still references is found
    again, not loaded a second time. A model must support weak references.
    """

    def __init__(self, max_size: int) -> None:
        self._models_by_key: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._recent_models_by_id: LRUCache[int, Any] = LRUCache(max_size)
        # One lock for each key that is loading, so that a download blocks no other model's load.
        self._load_locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._state_lock = threading.Lock()

    def get(self, key: Hashable) -> Any | None:
        """Return the model for `key` if it is in memory. It never waits for a load."""
        with self._state_lock:
            model = self._models_by_key.get(key)
            if model is not None:
                self._recent_models_by_id[id(model)] = model
            return model

    def put(self, key: Hashable, model: object) -> None:
        """Store `model` under `key`, evicting the least recently used model if necessary."""
        with self._state_lock:
            self._models_by_key[key] = model
            self._recent_models_by_id[id(model)] = model

    def get_or_load[Model](self, key: Hashable, load: Callable[[], Model]) -> Model:
        """Return the model for `key`. Concurrent callers share the result of one call of `load`."""
        with self._state_lock:
            load_lock = self._load_locks.setdefault(key, threading.Lock())
        with load_lock:
            model: Model | None = self.get(key)
            if model is None:
                model = load()
                self.put(key, model)
            return model
