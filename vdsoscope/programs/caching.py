"""A cache for a method that does not keep its object alive."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import TypeVar

Result = TypeVar("Result")


def cached_method(method: Callable[..., Result], size: int | None = None) -> Callable[..., Result]:
    """For the method's own object to keep. It remembers the last `size` results, or all of them.

    With functools.cache the two would refer to each other. The object's files would then stay mapped and open until
    the garbage collector next looks at old objects, which in a large program is rare.
    """
    reference = weakref.WeakMethod(method)

    @functools.lru_cache(size)
    def call(*arguments: Hashable) -> Result:
        bound = reference()
        if bound is None:
            raise ReferenceError("the cache has outlived its object")
        return bound(*arguments)

    return call
