"""The three reports, with hostile names in them: as files, and in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest

from kbof_jax.cli.main import main
from tests.helpers import STORED, read_labels, save_json, small_flags

HOSTILE = '<img src=x onerror=document.title=1>&"é'
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OF_SCORES = ["Errors per joint", "Hidden against visible joints", "Worst cases", "Best cases", "Heatmaps and fields"]
HEADINGS = {
    "run": ["Scores", "Curves", *OF_SCORES, "Protocol"],
    "eval": ["Scores", *OF_SCORES, "Protocol"],
    "check": ["Data", "Labels per joint", "Hidden against visible joints", "Labels", "Skeleton", "Examples"],
}
INSPECT = """<script>onload = () => {
document.body.textContent = JSON.stringify(Array.from(frames, ({document: page}) => ({
  headings: [...page.querySelectorAll("h2")].map(heading => heading.textContent),
  images: [...page.images].map(image => image.naturalWidth),
  curves: [...page.querySelectorAll("polyline")].map(line => line.getBBox().width),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  text: page.body.innerText,
}))) }</script>"""


def kbof(*words):
    assert main(list(map(str, words))) == 0


@pytest.fixture(scope="module")
def folder(figures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    data = shutil.copytree(figures, folder / "data")
    for split in ("train", "val"):
        labels = read_labels(data, split)
        labels["categories"][0]["keypoints"][0] = HOSTILE
        (data / split / "1.jpg").rename(data / split / f"{HOSTILE}.jpg")
        labels["images"][0]["file_name"] = f"{HOSTILE}.jpg"
        save_json(data / f"annotations/person_keypoints_{split}.json", labels)
    kbof("train", *small_flags(eval_every=2), "--data", data, "--steps", 4, "--workdir", folder / "run")
    kbof("eval", "--model", folder / "run", "--data", data, "--out", folder / "eval")
    kbof("check", data, *small_flags(), "--out", folder / "check")
    return folder


@pytest.mark.parametrize("name", HEADINGS)
def test_a_report_is_one_file_in_which_names_stay_text(folder, name):
    page = (folder / name / "report.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == HEADINGS[name]
    assert html.escape(HOSTILE) in page and "<img src=x" not in page and "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"} and str(folder / "data/val") not in page


@pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
def test_a_browser_shows_them_whole_on_a_desktop_and_on_a_phone(folder):
    pages = [html.escape((folder / name / "report.html").read_text(encoding="utf-8")) for name in HEADINGS]
    frames = "".join(f'<iframe width={width} srcdoc="{page}"></iframe>' for width in (1280, 380) for page in pages)
    (folder / "all.html").write_text(f'<meta charset="utf-8">{INSPECT}<body>{frames}', encoding="utf-8")
    flags = (
        "headless no-sandbox disable-gpu no-first-run disable-background-networking disable-component-update dump-dom"
    )
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    done = subprocess.run([*command, offline, folder / "all.html"], capture_output=True, text=True, timeout=120)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1]))
    for name, page in zip(2 * list(HEADINGS), seen, strict=True):
        assert page["headings"] == HEADINGS[name] and HOSTILE in page["text"] and page["overflow"] == 0
        assert len(page["images"]) == (3 if name == "check" else 9) and min(page["images"]) > 200
        assert len(page["curves"]) == 9 * (name == "run") and all(width > 100 for width in page["curves"])
    assert "k_t" in seen[0]["text"]


def test_the_figures_are_those_of_the_metrics_and_the_cases_are_in_order(folder):
    page, metrics = (folder / "eval/report.html").read_text(), json.loads((folder / "eval/metrics.json").read_text())
    assert f"PCK<b>{metrics['PCK']:.3f}</b>" in page
    assert re.search(f"left_knee</span>.{{0,60}}<span>{1 - metrics['PCK_per_joint']['left_knee']:.1%}", page)
    closeness = [float(own) for own in re.findall(r"<figcaption>OKS ([\d.]+)", page)]
    assert len(closeness) == 6 and closeness[:3] + closeness[:2:-1] == sorted(closeness)


def test_a_predictions_file_needs_no_pictures_and_someone_elses_report_is_kept(figures, tmp_path, capsys):
    words = ["eval", "--predictions", save_json(tmp_path / "none.json", []), "--out", tmp_path, "--data"]
    kbof(*words, save_json(tmp_path / "labels.json", read_labels(figures)))
    assert "pass --images" in (tmp_path / "report.html").read_text()
    kbof(*words, figures)
    assert "no pose, " in (tmp_path / "report.html").read_text()
    (tmp_path / "report.html").write_text("<p>mine")
    kbof("eval", "--model", STORED / "run_v1", "--data", figures, "--out", tmp_path)
    assert (tmp_path / "report.html").read_text() == "<p>mine" and "was not written by kbof" in capsys.readouterr().err
