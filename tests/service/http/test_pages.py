"""The page, the API docs and the report, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import by_index

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def page(server):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        # No name resolves, so that the browser's own services reach nothing either.
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        opened, fetched = browser.new_page(), []
        opened.on("request", lambda request: fetched.append(request.url))
        yield opened
        browser.close()
    assert all(url.startswith((server.url, "data:")) for url in fetched)


def test_the_page_ranks_what_is_typed_and_keeps_values_as_text(page, server):
    page.goto(server.url)
    expect(page.locator("#results li")).to_have_count(3, timeout=60_000)
    expect(page.locator("#card")).to_contain_text("trained on synthetic data")
    candidates = [{"id": MARKUP, "price": 5}, {"id": 10**20 + 1}]
    page.fill("#context", "{}")
    page.fill("#candidates", json.dumps(candidates))
    page.click("button")
    expect(page.locator("#results li")).to_have_count(2, timeout=60_000)
    assert set(page.locator("#results span").all_inner_texts()) == {MARKUP, str(10**20 + 1)}
    best = max(by_index(server.rank({"candidates": candidates})))
    assert float(page.locator("#results b").first.inner_text()[:-1]) == pytest.approx(
        100 * best, rel=0.01
    )
    page.fill("#candidates", json.dumps([{MARKUP: 1}]))
    page.click("button")
    expect(page.locator("#error")).to_contain_text(f"{MARKUP}: unknown feature", timeout=60_000)
    assert page.locator("img").count() == 0


def test_the_api_docs_load_offline(page, server):
    page.goto(f"{server.url}/docs")
    expect(page.get_by_text("Rank candidates, best first")).to_be_visible(timeout=60_000)
