import ast
import json
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa

import nextitem
from nextitem import plugins

NOTEBOOK = Path(__file__).parents[1] / "docs/tutorial.ipynb"


def cells_of(shown):
    return [cell.text for cell in ElementTree.fromstring(f"<p>{shown._repr_html_()}</p>").iter("td")]


def test_the_tutorial_runs_and_each_result_shows_as_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_registered", {})
    names, shown = {"__name__": "notebook"}, []
    for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            tree = ast.parse("".join(cell["source"]))
            last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, cell["id"], "exec"), names)
            if last:
                shown.append(eval(ast.unparse(last), names))
    assert [len(cells_of(result)) > 5 for result in shown] == [True] * 8
    assert names["comparison"].failed == {}
    assert list(names["comparison"].ranked)[-1] == "pop"
    assert (tmp_path / "tutorial/report.html").is_file()


def test_a_title_stays_text_in_jupyter():
    title = "<script>alert(1)</script>"
    table = pa.table({"session_id": list("ssst"), "item_id": list("abab"), "title": [title] * 4})
    model = nextitem.train(table, "pop", progress=False)
    assert all(title in cells_of(shown) for shown in (nextitem.read(table), model.recommend(["a"])))
    assert "half_life_days" in cells_of(nextitem.models("pop"))
