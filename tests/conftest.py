import gc
import os
import signal
import sys
from contextlib import ExitStack, closing

import pytest
from harness import World
from http_mcp import HttpServer
from hypothesis import HealthCheck, settings
from warm_daemons import WarmDaemons

from moorage.testing import ScriptedModel

pytest.register_assert_rewrite("snapshots")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every command that the tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# It ignores SIGQUIT too, as nohup does SIGHUP. Unlike that state, a handler does not pass to children.
for number in (signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
# Or every worker and child would compile all that it imports, in every run.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is collected stays for the whole run, so the garbage collector need not look at it, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def warm_daemons():
    with closing(WarmDaemons()) as daemons:
        yield daemons


@pytest.fixture
def world(request, tmp_path, model, warm_daemons):
    is_cold = request.node.get_closest_marker("cold_start") or request.path.parent.name == "interop"
    if request.config.pluginmanager.has_plugin("interop.elsewhere"):
        world = request.getfixturevalue("other_world")
    else:
        world = World(tmp_path.resolve(), model, None if is_cold else warm_daemons)
    yield world
    world.close()


@pytest.fixture
def http():
    """Starts fake HTTP servers."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(closing(HttpServer(*arguments, **options)))
