"""The review loop in headless Chromium, on a run whose names are all awkward."""

import csv
import shutil
from pathlib import Path

import pytest
from finished import ODD_CLASSES, ODD_NAMES, SETTINGS, by_key, odd_source, train_once

import distlnl

sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = sync_api.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    odd_source(root)
    distlnl.pack(root / "images", root / "data", labels=root / "labels.csv")
    return train_once(root, root / "data")


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def page(browser, run):
    """The open report. Afterwards it must have fetched nothing and met no error."""
    context, faults, requests = browser.new_context(offline=True), [], []
    context.set_default_timeout(15_000)
    page = context.new_page()
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    visit(page, run)
    yield page
    context.close()
    assert faults == []
    own = ("data:", "blob:")
    assert all(url.startswith(own) or url.endswith("/report.html") for url in requests)


def visit(page, run):
    page.goto(Path(distlnl.report(run)).as_uri())
    page.locator("#desk").scroll_into_view_if_needed()


def on_desk(page):
    return page.locator("#key").text_content()


def show(page, view):
    page.locator(f"#views [data-view={view}]").click()


def cards(page):
    """The keys on this page of cards and on all later ones."""
    keys = page.locator(".card").evaluate_all("cards => cards.map(card => card.title)")
    if page.locator("#later").is_disabled():
        return keys
    page.locator("#later").click()
    return keys + cards(page)


def download(page, path):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download decisions").click()
    started.value.save_as(path)
    return path


def trusted_rows(run):
    rows = distlnl.labels(run).to_pylist()
    return {row["key"]: row["label"] for row in rows if row["reason"] == "trusted"}


def test_filters(page, run):
    rows = by_key(distlnl.labels(run))
    changed = {key for key, row in rows.items() if row["verdict"] == "relabel"}
    show(page, "relabel")
    assert set(cards(page)) == changed != set()

    name = ODD_CLASSES["green"]
    page.locator("#class").select_option(label=name)
    of_class = {key for key in changed if name in (rows[key]["given"], rows[key]["label"])}
    assert set(cards(page)) == of_class != changed

    pair = page.locator(".pairs a").first
    wanted = pair.get_attribute("data-given"), pair.text_content()
    pair.click()
    assert {(rows[key]["given"], rows[key]["suggested"]) for key in cards(page)} == {wanted}


def test_review_reload_download_and_feed_back(page, run, tmp_path, monkeypatch):
    rows, wanted = by_key(distlnl.labels(run)), {}
    show(page, "relabel")
    while not all(any(key.startswith(name) for key in wanted) for name in ODD_NAMES):
        row, key = rows[on_desk(page)], "arc"[len(wanted) % 3]
        assert row["key"] not in wanted
        (third,) = set(ODD_CLASSES.values()) - {row["given"], row["suggested"]}
        wanted[row["key"]] = {"a": row["suggested"], "r": row["given"], "c": third}[key]
        page.keyboard.press(key)
        if key == "c":
            page.keyboard.type(third[:4])
            page.keyboard.press("Enter")

    page.reload()
    expect(page.locator("#tally")).to_have_text(f"{len(wanted)} decided")
    file = download(page, tmp_path / "decisions.csv")
    with file.open(newline="", encoding="utf-8") as text:
        assert not any(cell[0] in "=+-@" for line in csv.reader(text) for cell in line)

    monkeypatch.setenv("DISTLNL_CACHE", str(run.parent / "cache"))
    again = distlnl.train(run.parent / "data", tmp_path / "again", trusted=file, overrides=SETTINGS)
    assert again.embedded == 0
    assert trusted_rows(again.run) == wanted

    # A second round starts afresh, and its file holds both rounds.
    visit(page, again.run)
    expect(page.locator("#tally")).to_have_text("0 decided")
    key = on_desk(page)
    assert key not in wanted
    wanted[key] = by_key(distlnl.labels(again.run))[key]["suggested"]
    page.keyboard.press("a")
    file = download(page, tmp_path / "second.csv")
    distlnl.train(run.parent / "data", tmp_path / "third", trusted=file, overrides=SETTINGS)
    assert trusted_rows(tmp_path / "third") == wanted


def test_skip_undo_and_keys_that_must_not_decide(page):
    first, tally = on_desk(page), page.locator("#tally")
    page.keyboard.press("ArrowRight")
    second = on_desk(page)
    page.keyboard.press("a")
    assert on_desk(page) not in (first, second)
    page.keyboard.press("u")
    assert on_desk(page) == second

    page.keyboard.press("Control+a")
    page.keyboard.press("c")
    page.keyboard.type("aaa")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text("No class has this name.")
    page.keyboard.press("Escape")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    page.keyboard.press("a")
    expect(page.locator("#picture")).to_be_in_viewport()
    expect(tally).to_have_text("0 decided")


def test_two_tabs_keep_each_others_decisions(page, run):
    other = page.context.new_page()
    visit(other, run)
    page.keyboard.press("a")
    expect(other.locator("#tally")).to_have_text("1 decided")
    other.keyboard.press("ArrowRight")
    other.keyboard.press("a")
    expect(page.locator("#tally")).to_have_text("2 decided")


def test_names_stay_text_and_fit_a_phone(page):
    names = page.locator(".sizes tbody td:first-child").all_text_contents()
    assert sorted(names) == sorted(ODD_CLASSES.values())
    assert page.locator("img:not([src^='data:'])").count() == 0
    assert page.locator(".card img").first.evaluate("image => image.decode().then(() => true)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
