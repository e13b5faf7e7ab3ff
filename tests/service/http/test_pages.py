"""The page, the API docs and the report, in a real browser."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from crossrank_service.model.directory import ModelDirectory
from tests.harness import Server, add_version, by_index

expect.set_options(timeout=60_000)
MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        # No name resolves, so that the browser's own services reach nothing either.
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        opened, fetched, errors = browser.new_page(), [], []
        opened.on("request", lambda request: fetched.append(request.url))
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
        browser.close()
    assert all(url.startswith(("http://127.0.0.1:", "data:", "file:")) for url in fetched)
    assert not errors


def opened(page, server):
    page.goto(server.url)
    expect(page.locator("#results li")).to_have_count(3)


def rank(page, candidates, context="{}"):
    page.fill("#context", context)
    page.fill("#candidates", candidates if isinstance(candidates, str) else json.dumps(candidates))
    page.click("#rank")


def test_the_page_ranks_what_is_typed_and_keeps_values_as_text(page, server):
    opened(page, server)
    expect(page.locator("#card")).to_contain_text("trained on synthetic data")
    rank(page, candidates := [{"id": MARKUP, "price": 5, "title": MARKUP}, {"id": 10**20 + 1}])
    expect(page.locator("#results li")).to_have_count(2)
    assert set(page.locator("#results span").all_inner_texts()) == {MARKUP, str(10**20 + 1)}
    best = max(by_index(server.rank({"candidates": candidates})))
    shown = float(page.locator("#results b").first.inner_text()[:-1])
    assert shown == pytest.approx(100 * best, rel=0.01)
    assert page.locator("img").count() == 0
    rank(page, [{MARKUP: 1}])
    expect(page.locator("#error")).to_contain_text(f"{MARKUP}: unknown feature")
    assert page.locator("img").count() == 0


def test_it_uses_bids_explains_and_keeps_edits_over_a_reload(page, server):
    opened(page, server)
    ads = [
        {"id": "a1", "title": "camping tent", "bid": 0.01},
        {"id": "a2", "title": "baby crib", "advertiser": "newcomer", "bid": 9},
    ]
    rank(page, ads, '{"query": "camping stove"}')
    expect(page.locator("#results span")).to_have_text(["a2", "a1"])
    first = page.locator("#results li").first
    expect(first).to_contain_text(re.compile("bid 9 · expected value .*to the model: advertiser"))
    expect(first.locator(".why")).to_contain_text("title baby crib")
    page.select_option("#order", "probability")
    expect(page.locator("#notes")).to_contain_text("bids play no part")
    page.reload()
    expect(page.locator("#results span")).to_have_text(["a1", "a2"])
    page.click("#reset")
    expect(page.locator("#results li")).to_have_count(3)


def test_broken_json_is_reported_by_its_box_and_line(page, server):
    opened(page, server)
    for context, candidates, place in [
        ("{}", '[\n{"id": 1},\n{"id": 2},\n]', "Candidates, line 4, column 1"),
        ('{\n "a": 1\n "b": 2}', "[]", "Context, line 3, column 2"),
        ("{}", "[\n  {'id': 1}]", "Candidates, line 2, column 4"),
        ("{}", '[{"id": 1}\n\n', "Candidates, line 1, column 11"),
        ('{}, "top_k": 1', "[]", "Context, line 1, column 3"),
    ]:
        rank(page, candidates, context)
        expect(page.locator("#error")).to_contain_text(place)


def test_a_late_answer_is_ignored_and_a_502_is_not_the_users_mistake(page, server):
    opened(page, server)
    held = []
    page.route("**/rank", lambda route: held.append(route), times=1)
    rank(page, [{"id": "earlier"}])
    rank(page, [{"id": "later"}])
    expect(page.locator("#results span")).to_have_text(["later"])
    with page.expect_request_finished(lambda request: request.url.endswith("/rank")):
        held[0].continue_()
    page.wait_for_timeout(200)
    expect(page.locator("#results span")).to_have_text(["later"])

    page.route("**/{rank,model}", lambda route: route.fulfill(status=502, body="<h1>Bad</h1>"))
    rank(page, [{"id": "again"}])
    expect(page.locator("#status")).to_contain_text("The server is not answering")
    expect(page.locator("#error")).to_be_hidden()
    page.unroute_all()
    expect(page.locator("#results span")).to_have_text(["again"])


def test_with_a_key_both_pages_ask_for_it_and_the_card_follows_the_model(page, model, tmp_path):
    with Server(tmp_path, env={"CROSSRANK_API_KEY": "sésame"}, until="/healthz") as server:
        page.goto(server.url)
        for key, said in (("wrong", "does not accept"), ("sésame", "no model yet")):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#status")).to_contain_text(said)
        shutil.copytree(model, tmp_path, dirs_exist_ok=True)
        expect(page.locator("#results li")).to_have_count(3)
        ModelDirectory(tmp_path).promote(version := add_version(tmp_path))
        expect(page.locator("#card")).to_contain_text(version)

        page.goto(f"{server.url}/docs")
        page.get_by_text("Rank candidates, best first").click()
        page.get_by_text("Try it out").click()
        with page.expect_response("**/rank") as answered:
            page.get_by_text("Execute").click()
        assert answered.value.status == 200


def test_the_api_docs_load_offline_and_under_a_prefix(page, model):
    with Server(model, "--root-path", "/ads") as server:
        page.goto(f"{server.url}/ads/docs")
        expect(page.get_by_text("Rank candidates, best first")).to_be_visible()


def test_the_page_and_the_report_fit_a_phone_and_follow_dark_mode(page, server, model):
    page.set_viewport_size({"width": 360, "height": 740})
    for url in (server.url, (ModelDirectory(model).bundle() / "report.html").as_uri()):
        page.goto(url)
        expect(page.locator(".why, svg").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(15, 23, 42)")):
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", colour)
