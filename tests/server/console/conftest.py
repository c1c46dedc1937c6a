import pytest
from playwright.sync_api import expect

from lab import sdk
from lab.browser import chromium
from lab.console_client import link_of
from lab.console_page import new_page
from lab.visitor import SERVING

POLICY = {
    "rules": [
        {"allow": "api.example.com"},
        {"allow": "rules.example.com", "http": [{"allow": "GET /**"}]},
        {"deny": "telemetry.example.com", "quiet": True},
        {"ask": "*.example.org"},
    ]
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def box(stockade):
    made = sdk.create(stockade, policy=POLICY, **SERVING)
    yield made
    made.delete()


@pytest.fixture
def blank(browser):
    with new_page(browser) as page:
        yield page


@pytest.fixture
def page(blank, stockade, box):
    """Logged in, and showing the one sandbox's records."""
    blank.goto(link_of(stockade).replace("#", f"?sandbox={box.name}#"))
    expect(blank.locator("#who")).to_have_text("root · admin")
    return blank
