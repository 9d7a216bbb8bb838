"""Each test of the page runs in every browser that the variable BROWSERS names."""

import pytest
from interop.browser import BROWSERS, launched, tab


@pytest.fixture(scope="module", params=BROWSERS)  # while Playwright runs, no other test can start an event loop
def browser(request):
    with launched(request.param) as browser:
        yield browser


@pytest.fixture
def page(world, browser):
    with tab(browser) as page:
        yield page
