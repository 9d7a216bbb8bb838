"""Putting off the import of modules that the standard library asks for at once, and hardly ever uses."""

import _thread
import sys
from types import ModuleType

_lock = _thread.RLock()


class _StandIn(ModuleType):
    """Imports its module at first use. `importlib.util.LazyLoader` would load at a second `import` statement."""

    def __getattr__(self, name: str) -> object:
        with _lock:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(__import__(self.__name__), name)


def defer(*names: str) -> None:
    for name in names:
        sys.modules.setdefault(name, _StandIn(name))
