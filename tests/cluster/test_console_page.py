"""The console in Chromium, over TLS, where each request may reach another server."""

import copy

import pytest
from playwright.sync_api import expect

from lab.browser import chromium
from lab.console_page import new_page
from lab.console_user import users_day

pytestmark = pytest.mark.slow


def test_a_user_sees_and_manages_their_own_and_the_page_outlasts_an_outage(stockade, internet):
    user = copy.copy(stockade)
    user.env = stockade.env | {"STOCKADE_TOKEN": stockade.json("token", "create", "erin", "--role", "user")["token"]}
    with chromium() as browser, new_page(browser) as page:
        users_day(page, stockade, user)
        assert page.url.startswith("https://")
        for is_offline, state in ((True, "Not live"), (False, "Live")):
            page.context.set_offline(is_offline)
            expect(page.locator("#connection")).to_have_text(state)
