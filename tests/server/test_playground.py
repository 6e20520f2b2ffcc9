from dataclasses import replace

import nextitem
from nextitem.core.catalogue import Catalogue
from tests.browser import PHONE, browser, watch  # noqa: F401
from tests.server.running import Server, until

MARKUP = "<img src=x onerror=alert(1)> Mug"


def shown(page, name):
    return page.eval_on_selector_all(f"#{name} button", "buttons => buttons.map(button => button.dataset.item)")


def becomes(page, name, items):
    return until(lambda: shown(page, name) == items, 20)


def best(model, items, **options):
    return [item.item_id for item in model.recommend(items, 12, **options).items]


def test_clicks_change_the_recommendations_and_no_user_is_shown(browser, server, model):  # noqa: F811
    page = browser.new_page(viewport=PHONE)
    seen = watch(page)
    page.goto(server.url)
    assert becomes(page, "next", best(model, []))
    page.fill("#search", "of sku-199")
    assert becomes(page, "found", ["sku-199"])
    page.click("#found button")
    assert becomes(page, "next", first := best(model, ["sku-199"]))
    page.click("#next button")
    assert becomes(page, "next", best(model, ["sku-199", first[0]]))
    page.click("#session button")
    assert becomes(page, "next", best(model, first[:1]))
    assert not page.is_visible("#user")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.click("text=API")
    page.wait_for_selector("h2:text-is('POST /v1/recommend')")
    assert "oldest first" in page.inner_text("main")
    assert not seen.errors
    assert all(url.startswith(server.url) for url in seen.requests)


def test_reasons_a_key_and_histories_on_request(browser, events, tmp_path):  # noqa: F811
    model = nextitem.train(events, "dtc", epochs=1, progress=False)
    model = replace(model, catalogue=Catalogue({"title": [MARKUP] * len(model.ids.items)}))
    model.save(tmp_path / "shop.nxt")
    with Server(tmp_path / "shop.nxt", "--show-users", "--api-key", "open sesame") as server:
        page = browser.new_page()
        page.goto(server.url)
        page.fill("#key", "open sesame")
        page.press("#key", "Enter")
        page.click("#found button")
        page.wait_for_selector("#next .why:has-text('from this session')")
        assert MARKUP in page.inner_text("#next")
        assert not page.query_selector("img")

        user = model.ids.users.ids[0]
        page.fill("#user", user)
        page.press("#user", "Enter")
        theirs = [row["item_id"] for row in events.to_pylist() if row["user_id"] == user]
        assert until(lambda: shown(page, "history"))[-1] == theirs[-1]
        assert becomes(page, "next", best(model, shown(page, "session"), user=user))
