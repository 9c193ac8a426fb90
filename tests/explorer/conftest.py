import pytest

import opgraph as og
from tests.explorer.browser import EXECUTABLE, chromium


@pytest.fixture(scope="package")
def shared_tab():
    if not EXECUTABLE:
        pytest.skip("the explorer's browser tests need Chromium on the PATH")
    with chromium() as browser:
        yield browser.new_page(offline=True)


@pytest.fixture
def tab(shared_tab):
    """A test fails if the page writes to the console, throws or asks for a URL."""
    shared_tab.set_viewport_size({"width": 1400, "height": 900})
    complaints = []

    def on_request(request):
        if not (request.is_navigation_request() and request.url.startswith("file:")):
            complaints.append(request.url)

    listeners = dict.fromkeys(("console", "pageerror"), lambda event: complaints.append(str(event)))
    listeners["request"] = on_request
    for event, listener in listeners.items():
        shared_tab.on(event, listener)
    yield shared_tab
    shared_tab.evaluate("0")  # lets the last events arrive
    for event, listener in listeners.items():
        shared_tab.remove_listener(event, listener)
    assert not complaints


@pytest.fixture
def explore(tab, tmp_path):
    def open_page(*arguments, **options):
        tab.goto(og.explore(*arguments, path=tmp_path / "plan.html", **options).as_uri())
        return tab

    return open_page
