"""The manual's examples run, its links resolve, and its reference is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
}
EXAMPLES = {
    f"{name}-{number}": example
    for name in ("python", "concepts", "extending")
    for number, example in enumerate(re.findall(r"```python\n(.*?)```", PAGES[ROOT / f"docs/{name}.md"], re.S))
}


def list_anchors(text):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", text, flags=re.S), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs_and_its_assertions_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in EXAMPLES[name]
    exec(EXAMPLES[name], {"__name__": "__main__"})


def test_links_resolve():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in list_anchors(PAGES[target])):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_reference.py"))
    assert generator["generate_reference"]() == PAGES[ROOT / "docs/reference.md"], "run docs/generate_reference.py"
