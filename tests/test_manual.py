"""The manual's quick examples run as they are written, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from kbof_jax.cli.main import main
from tests.helpers import ASTRONAUT, astronaut, small_flags
from tests.videos import write_video

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
EXAMPLES = {
    f"{path.stem}-{number}": block
    for path, text in PAGES.items()
    for number, block in enumerate(re.findall(r"<!-- tested -->\n```(\w+)\n(.*?)```", text, re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, figures, tmp_path, monkeypatch, dinov2_weights, detr_weights):
    """Only training is changed: it gets a small network and two steps."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ASTRONAUT, "photo.jpg")
    shutil.copytree(figures, "my-export")
    write_video(Path("clip.mp4"), [astronaut()] * 2)
    language, code = EXAMPLES[name]
    if language == "python":
        exec(code, {})
        return
    for line in re.sub(r"--minutes \d+", shlex.join([*small_flags(), "--steps", "2"]), code).splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program == "kbof" and main(words) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
