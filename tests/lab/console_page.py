"""The console's page in a browser, for the tests on one machine and on the cluster."""

import contextlib

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def new_page(browser):
    """Whatever the page logs as an error fails the test, breaches of its policy included."""
    with browser.new_context(ignore_https_errors=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        yield page
    assert [each for each in errors if not each.startswith("Failed to load resource")] == []


def rows(page, text=""):
    return page.locator("#timeline button", has_text=text)


def look_away(page):
    """Rows hold still under the pointer, which stays where it last clicked."""
    page.mouse.move(0, 0)


def press(page, within, name):
    page.locator(within).get_by_role("button", name=name, exact=True).click()
    look_away(page)


def answer(page, host, name):
    question = page.locator("#approvals li[aria-disabled=false]:not(.gone)", has_text=host)
    question.get_by_role("button", name=name, exact=True).click()
    look_away(page)


def status_of(box, arguments):
    return box.exec(f"curl -so /dev/null -w '%{{http_code}}' {arguments}").stdout.decode()
