import base64
import csv
import re
from xml.etree import ElementTree

import pyarrow as pa
import pytest

import nextitem
from nextitem.neural.scorer import NetworkScorer
from nextitem.studies.document import Table
from tests.browser import DESKTOP, PHONE, browser, watch  # noqa: F401

TITLES = ["<script>alert(1)</script>", "=1+1", r"\input{secret} 50% & $5", "<img src=x onerror=alert(1)> 茶"]
LABEL = "_<b>@pop|$x$</b>"
SMALL = {"model": "stamp", "dim": 8, "epochs": 2}
MODELS = {LABEL: {"model": "pop"}, "covisit": {}, "plain": SMALL, "spread": SMALL | {"scl.weight": 1}}


@pytest.fixture(scope="module")
def shop():
    events = nextitem.simulate(sessions=500, items=40)
    items = events["item_id"].combine_chunks().dictionary_encode().indices.to_pylist()
    titles = pa.array([TITLES[item % len(TITLES)] for item in items])
    return nextitem.read(events.drop_columns("title").append_column("title", titles))


def compare(log, models, out, **options):
    return nextitem.compare(log, models, out, jobs=0, progress=False, **options)


@pytest.fixture(scope="module")
def report(shop, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    return compare(shop, MODELS, out, examples=True), out


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_page_opens_cleanly_and_titles_stay_text(report, browser, size):  # noqa: F811
    (result, out), page = report, browser.new_page(viewport=size)
    seen, address = watch(page), (out / "report.html").as_uri()
    page.goto(address)
    assert seen.errors == []
    assert [url for url in seen.requests if not url.startswith("data:")] == [address]
    assert page.inner_text("h1").startswith(f"Use {next(iter(result.ranked))}")
    assert result.verdict in page.inner_text("header")
    assert all(text in page.inner_text("main") for text in (*TITLES, LABEL))
    assert page.locator("script, main b, img:not([src^='data:'])").count() == 0
    assert page.evaluate("document.images.length > 7 && [...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_tables_and_figures_hold_the_results(report):
    result, out = report
    with open(out / "tables/leaderboard.csv", encoding="utf-8-sig") as file:
        shown = {row["model"]: float(row["NDCG@20"]) for row in csv.DictReader(file)}
    assert shown == {
        name: pytest.approx(100 * each.metrics["ndcg@20"], abs=0.006) for name, each in result.ranked.items()
    }
    with open(out / "results.csv", encoding="utf-8-sig") as file:
        exact = {row["name"]: float(row["mrr@5 high"]) for row in csv.DictReader(file)}
    assert exact["covisit"] == pytest.approx(result.ranked["covisit"].intervals["mrr@5"][1])
    assert LABEL in "".join(ElementTree.parse(out / "latency_ms.svg").getroot().itertext())
    page = (out / "report.html").read_text("utf-8")
    assert base64.b64encode((out / "item_space_2.svg").read_bytes()).decode() in page
    facts = ["plain: without SCL", "spread: SCL weight 1", result.results.data["log"]["splits"][0]["checksum"], "dim=8"]
    assert all(fact in page for fact in facts)


def test_titles_stay_text_in_the_tables(report):
    folder = report[1] / "tables"
    with open(folder / "examples.csv", encoding="utf-8-sig") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert "'=1+1" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    commands = set(re.findall(r"\\([a-z]+)", (folder / "examples.tex").read_text("utf-8")))
    assert commands == {"begin", "end", "hline", "textbackslash", "textless", "textgreater", "textbar"}
    assert not re.search(r"(?<!\\)[<$]", (folder / "examples.md").read_text("utf-8"))


def test_each_format_escapes_its_own_signs():
    table = Table("", "", ["a", "b"], [["-2+3", "-1,234.5"], [" ＝1\n", "+A1"], ["[x] 5% #_^~", "β"]])
    assert list(csv.reader(table.to_csv().splitlines()))[1:3] == [["'-2+3", "-1234.5"], ["' ＝1\\n", "'+A1"]]
    assert r"{[}x] 5\% \#\_\textasciicircum{}\textasciitilde{} & $\beta$ \\" in table.to_latex()


def test_without_examples_no_file_holds_a_session_even_from_an_earlier_call(shop, tmp_path):
    compare(shop, "pop,covisit", tmp_path, examples=True)
    (tmp_path / "mine.svg").write_text("kept")
    compare(shop, "covisit", tmp_path)
    written = "".join(path.read_text("latin-1") for path in tmp_path.rglob("*.*") if path.suffix != ".npz")
    private = ["1+1", "alert", str(tmp_path), *shop.ids.items.ids, *shop.ids.users.ids[-20:], *shop.session_ids[-20:]]
    assert [word for word in private if re.search(rf"(?<![\w+/]){re.escape(word)}(?![\w+/])", written)] == []
    assert (tmp_path / "mine.svg").exists()


def test_examples_are_what_the_model_recommends(log, tmp_path):
    compare(log, "covisit", tmp_path, examples=True)
    model = nextitem.train(nextitem.split(log).older, "covisit", progress=False)
    with open(tmp_path / "tables/examples.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 25
    for row in rows:
        assert model.recommend(row["session"].split(" > ")).items[int(row["rank"]) - 1].item_id == row["item"]


def test_a_tie_is_not_called_a_win(log, tmp_path):
    compare(log, "covisit,covisit", tmp_path)
    assert "<h1>Use covisit, though its lead could be chance</h1>" in (tmp_path / "report.html").read_text("utf-8")


def test_the_default_models_fit_their_shared_network_once(log, tmp_path, monkeypatch):
    fitted, fit = [], NetworkScorer._fit.__func__

    def counted(cls, *arguments):
        fitted.append(cls.network_class.__name__)
        return fit(cls, *arguments)

    monkeypatch.setattr(NetworkScorer, "_fit", classmethod(counted))
    settings = {"epochs": 1, "dim": 8, "scl.weight": 0, "candidates.dtc": 0}
    result = compare(log, None, None, settings=settings)
    assert result.ranked.keys() == {"pop", "covisit", "vstan", "gru4rec", "attention", "auto", "dtc"}
    assert fitted.count("Attention") == 1
    assert result.ranked["auto"].metrics == compare(log, "auto", None, settings=settings).ranked["auto"].metrics
    assert result.ranked["auto"].measures["train_seconds"] > result.ranked["attention"].measures["train_seconds"]
