"""What a page is made of. Every string is plain text, and each format escapes it in its own way."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from nextitem.core.tables import printable

_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?(e[-+]?\d+)?")
_LATEX = {sign: "\\" + sign for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, this and the next would be arguments of the line break before them
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    "↓": r"$\downarrow$",
    "−": "$-$",
    "Δ": r"$\Delta$",
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδτ"},
}


class Table(NamedTuple):
    name: str  # of its files
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # those after them hold figures
    best: frozenset[tuple[int, int]] = frozenset()  # the rows and columns of the cells that a page sets in bold

    def to_markdown(self) -> str:
        rule = "|" + "---|" * self.text_columns + "---:|" * (len(self.header) - self.text_columns)
        first, *others = ("| " + " | ".join(map(escaped, row)) + " |" for row in (self.header, *self.rows))
        return "\n".join([first, rule, *others])

    def to_csv(self) -> str:
        """For a spreadsheet: with the mark that makes Excel read UTF-8, plain numbers, and no formula."""
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
            [self._inert(cell, place) for place, cell in enumerate(row)] for row in (self.header, *self.rows)
        )
        return "\ufeff" + text.getvalue()

    def to_latex(self) -> str:
        """A `tabular` that needs no package."""
        sides = "l" * self.text_columns + "r" * (len(self.header) - self.text_columns)
        first, *others = (
            " & ".join("".join(_LATEX.get(sign, sign) for sign in printable(cell)) for cell in row) + r" \\"
            for row in (self.header, *self.rows)
        )
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", first, r"\hline", *others, r"\hline", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def _inert(self, cell: str, column: int) -> str:
        if column >= self.text_columns and _NUMBER.fullmatch(cell):
            return cell.replace(",", "")
        text = printable(cell)
        return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@")) else text


class Picture(NamedTuple):
    name: str  # of its file
    caption: str
    svg: str
    is_wide: bool = False


class Heading(NamedTuple):
    text: str


class Section(NamedTuple):
    title: str
    text: str
    blocks: Sequence[Any]  # paragraphs, lists of them, headings, tables, pictures and examples


def file_name(text: str) -> str:
    return re.sub(r"\W", "_", text)


def escaped(text: str) -> str:
    """For Markdown."""
    return re.sub(r"[\\|*`<\[&$]", r"\\\g<0>", printable(text))
