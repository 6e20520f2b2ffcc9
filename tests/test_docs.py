"""The README's and the guide's examples run as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import nextitem
from nextitem import registry
from nextitem.contract import check_model

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert found
    return found


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    output = ""
    for line in blocks("README.md", "console")[0].splitlines():
        done = subprocess.run([sys.executable, "-m", *shlex.split(line)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        output = done.stdout
    assert len(re.findall(r"^ *\d+ +sku-\d+ ", output, re.MULTILINE)) == 20
    assert "Unknown" not in output
    for block in blocks("README.md", "python") + blocks("docs/guide.md", "python"):
        exec(block, {})
        assert "sku-" in capsys.readouterr().out


def test_the_model_in_contributing_keeps_the_contract(monkeypatch):
    names = {"__name__": __name__}
    exec(blocks("CONTRIBUTING.md", "python")[0], names)
    monkeypatch.setattr(
        registry, "model_class", lambda name, find=registry.model_class: names.get(name.title()) or find(name)
    )
    check_model("mean")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_docs_name_every_model_and_every_call():
    models, reference = ((ROOT / "docs" / page).read_text("utf-8") for page in ("models.md", "reference.md"))
    assert [name for name in registry.model_names() if f"`{name}`" not in models] == []
    assert [name for name in nextitem.__all__ if f"`{name}" not in reference] == []
