import csv
import json
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import kbof_jax
from kbof_jax.cli import predict_video
from kbof_jax.cli.main import main
from kbof_jax.inference.pose_files import PoseFiles
from kbof_jax.media import video_reader
from scripts import measure_tracking
from tests.helpers import ASTRONAUT, STORED
from tests.videos import noise, read_video, write_video

MODEL = STORED / "bottom_up.safetensors"


@pytest.fixture(scope="module")
def walkers():
    """Twelve frames of two figures, in a picture with odd sides, and their keypoints."""
    walks = measure_tracking.crossing(2, np.random.default_rng(0))[:24:2]
    pictures, truth = zip(*measure_tracking.figure_clip(0, walks), strict=True)
    return [np.pad(pixels, ((0, 1), (0, 15), (0, 0)), mode="edge") for pixels in pictures], np.array(truth)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict(*words):
    return main(["predict", "--model", str(MODEL), "--out", "out", *map(str, words)])


def written():
    with Path("out/poses.csv").open(newline="") as file:
        return json.loads(Path("out/poses.json").read_text()), list(csv.DictReader(file))


def points(records):
    return np.array([[person["keypoints"] for person in record["people"]] for record in records])[..., :2]


def test_a_turned_odd_sized_variable_rate_video_gives_upright_poses_at_true_times(walkers):
    (pictures, truth), times = walkers, [0, 40, 90, 100, 200, 230, 400, 480, 500, 640, 700, 900]
    stored = [np.rot90(pixels) for pixels in pictures]
    write_video(Path("=a.mov"), stored, times, prepare=lambda stream: stream.set_display_rotation(-90))
    assert predict("=a.mov") == 0
    records, rows = written()
    facts = [(own["frame"], own["time"], own["width"], own["height"], own["drawing"]) for own in records]
    assert facts == [(index, time / 1000, 207, 193, "=a_poses.mp4") for index, time in enumerate(times)]
    assert min(np.abs(points(records) - truth[:, order]).mean() for order in ([0, 1], [1, 0])) < 2
    assert [(row["source"], row["frame"], row["time"], row["track_id"]) for row in rows[2:4]] == [
        ("'=a.mov", "1", "0.04", number) for number in "12"
    ]
    drawn_times, drawn = read_video(Path("out/=a_poses.mp4"))
    assert drawn_times == pytest.approx(np.divide(times, 1000))
    assert 0.02 < (np.abs(drawn[5][:193, :207].astype(int) - pictures[5]).max(axis=-1) > 50).mean() < 0.2

    model = kbof_jax.load(MODEL)
    np.testing.assert_allclose([frame.poses.keypoints for frame in model.track("=a.mov")], points(records), atol=0.006)
    assert predict("=a.mov", "--no-smoothing", "--no-drawings") == 0
    last = list(model.track("=a.mov"))[-1]
    raw = np.sort(model.predict(last.pixels).keypoints, axis=0)
    np.testing.assert_allclose(np.sort(points(written()[0])[-1], axis=0), raw, atol=0.006)
    assert np.abs(np.sort(last.poses.keypoints, axis=0) - raw).max() > 0.1


def test_photos_and_videos_mix_and_nothing_is_overwritten_or_lost(walkers, capsys):
    Path("out/deeper").mkdir(parents=True)
    for name in ("out/a.mp4", "out/deeper/a.MP4", "out/a_poses.mp4"):
        write_video(Path(name), walkers[0][:2])
    shutil.copy(ASTRONAUT, "out/a.jpg")
    Path("out/broken.mp4").write_text("no video")
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    for _ in range(2):
        assert predict("out") == 2 and "broken.mp4" in capsys.readouterr().err
        drawings = [record["drawing"] for record in written()[0]]
        assert drawings == ["a_poses.jpg", *np.repeat(["a-2_poses.mp4", "a_poses_poses.mp4", "a-3_poses.mp4"], 2)]
    assert all(path.read_bytes() == content for path, content in before.items())
    assert predict("out/a.mp4", "--boxes", "boxes.json") == 2 and "is for photos" in capsys.readouterr().err


def test_a_truncated_video_is_written_as_far_as_it_goes(capsys):
    content = write_video(Path("a.mp4"), noise(40), movflags="faststart").read_bytes()
    Path("a.mp4").write_bytes(content[: len(content) // 2])
    assert predict("a.mp4") == 2 and "a.mp4 ends early" in capsys.readouterr().err
    read = []
    with pytest.raises(kbof_jax.UserError, match="ends early"):
        read.extend(kbof_jax.load(MODEL).track("a.mp4"))
    assert 10 < len(written()[0]) == len(read_video(Path("out/a_poses.mp4"))[0]) == len(read) < 30


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_closed_terminal_leaves_valid_files_with_the_frames_done(walkers, monkeypatch, request, number):
    request.addfinalizer(partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL)))
    write_video(Path("a.mp4"), walkers[0] * 5)
    draw, drawn = predict_video.draw_poses, []

    def draw_then_interrupt(*arguments):
        drawn.append(draw(*arguments))
        if len(drawn) == 5:
            signal.pthread_kill(threading.main_thread().ident, number)
        return drawn[-1]

    monkeypatch.setattr(predict_video, "draw_poses", draw_then_interrupt)
    assert predict("a.mp4", "a.mp4") == 128 + number
    assert 5 <= len(written()[0]) == len(read_video(Path("out/a_poses.mp4"))[0]) == len(drawn) < 40
    assert sorted(path.name for path in Path("out").iterdir()) == ["a_poses.mp4", "poses.csv", "poses.json"]


def test_only_a_few_frames_are_alive_at_once_and_none_is_read_after_a_break(monkeypatch):
    write_video(Path("a.mp4"), noise(120))
    upright, add, made, most = video_reader._upright, PoseFiles.add, [], []
    monkeypatch.setattr(video_reader, "_upright", lambda *a: made.append(weakref.ref(own := upright(*a))) or own)
    monkeypatch.setattr(
        PoseFiles, "add", lambda *a, **k: most.append(sum(r() is not None for r in made)) or add(*a, **k)
    )
    assert predict("a.mp4") == 0 and len(most) == 120 and max(most) < 25
    assert len(list(islice(kbof_jax.load(MODEL).track("a.mp4"), 3))) == 3 and len(made) < 145


def test_a_program_may_end_in_mid_video():
    write_video(Path("a.mp4"), noise(30))
    program = f"import kbof_jax; frames = kbof_jax.load({str(MODEL)!r}).track('a.mp4'); next(frames)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


def test_crossing_figures_keep_their_identities():
    model, counts = kbof_jax.load(MODEL), []
    for seed, count in ((200, 2), (201, 3), (202, 2)):
        clip = measure_tracking.figure_clip(seed, measure_tracking.crossing(count, np.random.default_rng(seed)))
        truth = measure_tracking.write_clip(Path("a.mp4"), clip)
        counts.append(measure_tracking.identity_counts(truth, (frame.poses for frame in model.track("a.mp4"))))
    assert np.divide(*np.sum(counts, axis=0)) >= 0.95


def test_the_defaults_follow_a_real_person_in_and_out(shared, dinov2_weights, detr_weights):
    frames = video_reader.Video(video_reader.VideoSource("file", str(shared("video") / "people.mp4"))).frames()
    kept = {*range(440, 452), *range(500, 514)}  # the second visitor leaves, and the third enters
    chosen = [frame for frame in islice(frames, 514) if frame.index in kept]
    write_video(Path("a.mp4"), [frame.pixels for frame in chosen], [100 * frame.index for frame in chosen])
    assert main(["predict", "a.mp4", "--out", "out"]) == 0
    numbers = [[person["track_id"] for person in record["people"]] for record in written()[0]]
    assert numbers[:5] == [[1]] * 5 and numbers[10:14] == [[]] * 4 and numbers[-4:] == [[2]] * 4
