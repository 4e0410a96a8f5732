"""Tables in Markdown and LaTeX. Users' text is escaped, so that it stays text."""

import re

from uqrun.report.runs import Uncounted
from uqrun.report.tables import LEGEND, TextTable

MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]<>|&$~#])")
BEYOND_PDFLATEX = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")  # in its default fonts
LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "▲": r"$\bigtriangleup$",
        "▼": r"$\bigtriangledown$",
    }
)


def markdown(
    opening: dict[str, list[str]], tables: list[TextTable], uncounted: list[Uncounted]
) -> str:
    lines = []
    for title, sentences in opening.items():
        lines += [f"## {_for_markdown(title)}", ""]
        lines += [f"- {_for_markdown(sentence)}" for sentence in sentences]
        lines.append("")
    for table in tables:
        numeric_columns = len(table.header) - table.text_columns
        rule = ["---"] * table.text_columns + ["---:"] * numeric_columns
        lines += [f"## {_for_markdown(table.title)}", ""]
        for cells in (table.header, rule, *table.lines):
            lines.append(f"| {' | '.join(map(_for_markdown, cells))} |")
        lines.append("")
    lines += [LEGEND, ""]
    if uncounted:
        lines += ["## Runs that are not counted", ""]
        lines += [f"- {_for_markdown(str(run))}" for run in uncounted]
        lines.append("")
    return "\n".join(lines)


def latex(tables: list[TextTable]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in tables:
        numeric_columns = len(table.header) - table.text_columns
        alignment = "l" * table.text_columns + "r" * numeric_columns
        lines += [
            r"\begin{table}[!htbp]",
            r"\centering",
            rf"\caption{{{_for_latex(table.title)}. {_for_latex(LEGEND)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _latex_line(table.header),
            r"\midrule",
            *map(_latex_line, table.lines),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def _latex_line(cells: list[str]) -> str:
    return " & ".join(map(_for_latex, cells)) + r" \\"


def _for_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\1", _on_one_line(text))


def _for_latex(text: str) -> str:
    escaped = _on_one_line(text).translate(LATEX_ESCAPES)
    return BEYOND_PDFLATEX.sub(lambda found: _itself_or_its_number(found[0]), escaped)


def _itself_or_its_number(character: str) -> str:
    """XeLaTeX and LuaLaTeX define the command that is asked for here, and take any character."""
    return rf"{{\ifdefined\Umathcode {character}\else U+{ord(character):04X}\fi}}"


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
