"""Runs the code blocks of the manual."""

import re
import shutil

from support import ROOT


def pages_with(language):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    return [page for page in pages if f"```{language}\n" in page.read_text()]


def run_page(page, languages):
    """Run a page's blocks in the current folder, as if it were a checkout, and return the names that they define."""
    shutil.copytree(ROOT / "examples", "examples")
    scope = {}
    for block in re.findall(rf"```(?:{languages})\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), scope)
    return scope
