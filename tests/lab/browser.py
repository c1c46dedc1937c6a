"""Debian's Chromium."""

import contextlib

from playwright.sync_api import sync_playwright

REBOUND = "rebound.example.net"  # The browser resolves it to loopback, as after DNS rebinding.


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        rules = f"--host-resolver-rules=MAP {REBOUND} 127.0.0.1"
        with playwright.chromium.launch(executable_path="/usr/bin/chromium", args=[rules]) as browser:
            yield browser
