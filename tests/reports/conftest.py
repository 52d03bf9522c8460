import shutil

import pytest

from grpo_recipes.store.folder import RunFolder
from tests.support.needs import program

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
NO_HOSTS = "--host-resolver-rules=MAP * ~NOTFOUND"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=[*QUIET, NO_HOSTS])


@pytest.fixture
def open_page(browser):
    """Fails on any console error, dialog or request, and where the page is wider than a phone."""
    context, events = browser.new_context(viewport={"width": 375, "height": 700}), []

    def open_page(file):
        page = context.new_page()
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        return page

    yield open_page
    context.close()
    assert not events


@pytest.fixture
def copy_of(tmp_path):
    return lambda folder, name="copy": RunFolder(shutil.copytree(folder.path, tmp_path / name))
