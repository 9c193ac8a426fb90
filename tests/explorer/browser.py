"""The machine's own Chromium, headless, and what a reader does in it."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
EXECUTABLE = next(filter(None, map(shutil.which, NAMES)), None)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=EXECUTABLE, args=flags)
        yield browser
        browser.close()


def titles(page, kind=""):
    return page.locator(f"#canvas .item{kind} > .title").all_text_contents()


def item(page, kind, title):
    return page.locator(f"#canvas .item{kind} > .title", has_text=title).first


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def search(page, words):
    page.fill("#search", words)
    press(page, "Enter")


def go_to_step(page, name):
    page.locator("#steps button", has_text=name).first.click()
