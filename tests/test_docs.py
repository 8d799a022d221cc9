import re

import pytest

from tests.commands import read_json
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.slow
def test_the_new_agent_is_short_and_learns_distributed(command, tmp_path):
    code = code_of("docs/new_agent.md")
    assert len(code.splitlines()) < 100
    assert "actor/0: process" in command("-c", code, cwd=tmp_path).finish()
    assert read_json(tmp_path / "runs/a2c", "summary")["mean_return"] > 120


@pytest.mark.slow
def test_the_readmes_example_trains_and_plays(command, tmp_path):
    output = command("-c", code_of("README.md"), cwd=tmp_path).finish()
    assert float(output.splitlines()[-1]) > 50


@pytest.mark.parametrize(
    "page",
    [
        "docs/replay.md",
        *(
            pytest.param(f"docs/{name}.md", marks=pytest.mark.slow)
            for name in ("agents", "own_loop", "results", "runs")
        ),
    ],
)
def test_the_code_of_a_page_runs(page, command, tmp_path):
    assert command("-c", code_of(page), cwd=tmp_path).finish()


def test_every_link_leads_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert links and not [link for link in links if not link.exists()]
