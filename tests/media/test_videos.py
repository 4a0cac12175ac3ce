import threading
import time
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import av
import numpy as np
import pytest

from kbof_jax import UserError
from kbof_jax.media import video_reader
from kbof_jax.media.images import encode_image
from kbof_jax.media.photos import list_sources
from kbof_jax.media.video_reader import Video
from kbof_jax.media.video_sources import VideoSource, name_video
from kbof_jax.media.video_writer import writing_video
from tests.videos import noise, read_video, write_video

CONTAINERS = {"a.mp4": "libx264", "a.mkv": "libx264", "a.webm": "libvpx", "a.avi": "mpeg4", "a.flv": "flv"}


def frames_of(source):
    return list(Video(name_video(source)).frames())


def quarters(height=48, width=64):
    colours = np.array([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [200, 200, 200]]], np.uint8)
    return colours[np.arange(height) * 2 // height][:, np.arange(width) * 2 // width]


def assert_alike(a, b):
    assert a.shape == b.shape and np.median(np.abs(a.astype(int) - b).max(axis=-1)) <= 4


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_turned_and_mirrored_videos_come_upright(tmp_path, turns, mirrored):
    path = write_video(
        tmp_path / "a.mov", [quarters()] * 2, prepare=lambda s: s.set_display_rotation(90 * turns, mirrored)
    )
    pixels = frames_of(path)[1].pixels
    expected = np.rot90(quarters(), turns)[:, :: -1 if mirrored else 1]
    assert pixels.shape == expected.shape and np.abs(pixels.astype(int) - expected).mean() < 5


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    assert_alike(frames_of(write_video(tmp_path / "a.mp4", [quarters()], prepare=widen))[0].pixels, quarters(48, 96))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_times_are_true_at_a_variable_rate_and_survive_writing(tmp_path, name):
    times = np.array([0, 33, 50, 400, 410, 1500, 1533])
    frames = frames_of(write_video(tmp_path / name, [quarters(47, 63)] * 7, (times + 2000).tolist()))
    np.testing.assert_allclose([frame.time for frame in frames], times / 1000, atol=1e-6)
    assert_alike(frames[0].pixels, quarters(47, 63))

    with writing_video(out := tmp_path / "out.mp4", frames[0], "test") as add:
        for frame in frames:
            add(frame)
    written_times, pictures = read_video(out)
    np.testing.assert_allclose(written_times, times / 1000, atol=1e-4)
    assert pictures[0].shape == (48, 64, 3)
    assert_alike(pictures[0][:47, :63], quarters(47, 63))
    with av.open(out) as container:
        codec = container.streams.video[0].cctx
        assert (codec.name, codec.pix_fmt, codec.profile) == ("h264", "yuv420p", "High")
        assert container.duration / 1e6 == pytest.approx(1.533 + frames[-1].duration, abs=0.002)
    assert out.read_bytes().index(b"moov") < out.read_bytes().index(b"mdat")  # so it plays while it loads


def test_time_goes_on_through_joined_files_of_two_sizes_and_without_stamps(tmp_path):
    parts = [write_video(tmp_path / f"{side}.ts", [quarters(side, side)] * 5).read_bytes() for side in (32, 64)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    unstamped = [write_video(tmp_path / name, [quarters(32, 32)] * 10) for name in ("a.h264", "a.avi")]
    for path in (tmp_path / "joined.ts", *unstamped):
        frames = frames_of(path)
        np.testing.assert_allclose([frame.time for frame in frames], np.arange(10) / 10, atol=1e-6)
        assert_alike(frames[-1].pixels, quarters(32, 32))


@pytest.mark.parametrize("start", [0, 5000])
@pytest.mark.parametrize(("name", "codec"), CONTAINERS.items())
def test_an_early_end_is_reported_after_the_frames_that_are_there(tmp_path, name, codec, start):
    times = None if name in ("a.avi", "a.flv") or not start else list(range(start, start + 4000, 100))
    path = write_video(tmp_path / name, noise(40), times, codec, **({"movflags": "faststart"} if "mp4" in name else {}))
    assert len(frames_of(path)) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    read = []
    with pytest.raises(UserError, match=r"ends early, after [123]\.\d of (3\.9|4\.[012]) seconds"):
        read.extend(Video(name_video(path)).frames())
    assert 10 < len(read) < 36


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_sound_that_outlasts_the_picture_is_no_early_end(tmp_path, name):
    assert len(frames_of(write_video(tmp_path / name, noise(10), sound=3))) == 10


def test_damage_in_the_middle_is_reported_and_the_rest_is_read(tmp_path):
    content = bytearray(write_video(tmp_path / "a.mp4", noise(40)).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4000] = bytes(4000)
    (tmp_path / "a.mp4").write_bytes(content)
    read = []
    with pytest.raises(UserError, match="damaged frame"):
        read.extend(Video(name_video(tmp_path / "a.mp4")).frames())
    assert read[-1].time == pytest.approx(3.9)


def test_files_that_are_no_video_are_refused(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "cut.mp4").write_bytes(write_video(tmp_path / "a.mp4", noise(9)).read_bytes()[:5000])
    for name, message in {"empty.mp4": "cannot be opened", "cut.mp4": "cut off", "gone.mp4": "does not exist"}.items():
        with pytest.raises(UserError, match=message):
            frames_of(tmp_path / name)


def test_sources_are_told_apart_and_secrets_are_not_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("1").mkdir()
    names = (0, 1, "0", "1", "camera", "camera:2", "/dev/video3", Path("0"))
    assert [str(name_video(name)) for name in names] == [
        *("camera:0", "camera:1", "camera:0", "1", "camera:0", "camera:2", "camera:3", "0")
    ]
    for rest in ("me:p@secret@cam:554/a", "cam:554/user=me&password=secret", "cam:554?token=secret"):
        assert str(name_video(f"rtsp://{rest}")) == "rtsp://cam:554"
    for rest in ("me:secret#1@cam/live", "me:secret/1@cam", "cam/v?user=me@home&pwd=secret"):
        assert str(name_video(f"rtsp://{rest}")) == "rtsp://..."
    assert list(map(str, list_sources("rtsp://cam/1", "rtsp://cam/2")[1])) == ["rtsp://cam", "rtsp://cam (2)"]
    with pytest.raises(UserError, match=r"kind rtspt:// cannot be read. Did you mean 'rtsps?'\?$"):
        name_video("rtspt://me:secret@cam")
    assert name_video("concat:a.mp4|b.mp4").kind == "file"
    assert len(frames_of(str(write_video(Path("a:%d é.mp4"), noise(2))))) == 2


@pytest.fixture
def served(tmp_path):
    """The address of a loopback server for tmp_path, and the paths asked of it."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/camera":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            for jpeg in (encode_image(pixels, ".jpg") for pixels in noise(8)):
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                self.wfile.write(head + jpeg + b"\r\n")
                time.sleep(0.2)

        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_only_a_named_stream_reaches_the_network(tmp_path, served):
    address, asked = served
    write_video(tmp_path / "a.ts", noise(10))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{address}/a.ts\n#EXT-X-ENDLIST\n"
    (tmp_path / "list.m3u8").write_text(playlist)
    with pytest.raises(UserError):
        frames_of(tmp_path / "list.m3u8")
    assert not asked and len(frames_of(f"http://{address}/a.ts")) == 10
    with pytest.raises(UserError, match=r"Cannot open http://127.*404") as caught:
        frames_of(f"http://me:secret@{address}/gone.ts?key=secret")
    assert "secret" not in str(caught.value)


def test_a_camera_without_stamps_gets_the_times_of_arrival_and_a_served_file_is_not_live(tmp_path, served):
    read = []
    with suppress(UserError):  # such a stream has no proper end
        read.extend(Video(name_video(f"http://{served[0]}/camera")).frames())
    assert read[-1].index == 7 and read[-1].time > 0.6  # 25 frames a second would give 0.28
    write_video(tmp_path / "a.webm", noise(5), codec="libvpx", live="1")
    (video := Video(name_video(f"http://{served[0]}/a.webm"))).close()
    assert not video.is_live


def test_colours_and_sizes_that_ffmpeg_cannot_take_name_their_file(tmp_path):
    path = write_video(tmp_path / "a.mp4", noise(2), prepare=lambda stream: setattr(stream.cctx, "colorspace", 8))
    with pytest.raises(UserError, match=r"a\.mp4 has colours"):
        frames_of(path)
    frame = video_reader.Frame(0, 0, 0.1, np.zeros((2, 17_000, 3), np.uint8))
    with pytest.raises(UserError, match=r"Cannot write .*b\.mp4"), writing_video(tmp_path / "b.mp4", frame, "") as add:
        add(frame)
    assert list(tmp_path.iterdir()) == [path]


def test_a_slow_reader_keeps_up_with_a_camera_but_skips_nothing_of_a_file(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.h264", noise(30))
    monkeypatch.setattr(video_reader, "_open_camera", lambda _: av.open(path))
    monkeypatch.setattr(video_reader.log, "warning", (said := []).append)

    def read_slowly(source):
        clock, indices = [0.0], []
        monkeypatch.setattr(video_reader, "monotonic", lambda: clock[0])
        for frame in Video(source).frames():
            indices.append(frame.index)
            clock[0] += 0.3
            time.sleep(0.01)  # lets the decoder get ahead
        return indices

    assert read_slowly(name_video(path)) == list(range(30)) and not said
    kept = read_slowly(VideoSource("camera", "0"))
    assert len(kept) < 25 and said == [f"Skipped {30 - len(kept)} frames to keep up with camera:0."]


def test_a_source_that_hangs_can_be_stopped(tmp_path, monkeypatch):
    video, release, read = Video(name_video(write_video(tmp_path / "a.mp4", noise(2)))), threading.Event(), []
    first = frames_of(tmp_path / "a.mp4")[0]

    def hang():
        yield first
        release.wait()
        yield replace(first, index=1)

    monkeypatch.setattr(video, "_decode", hang)
    threading.Timer(0.2, (stop := threading.Event()).set).start()
    read.extend(video.frames(stop.is_set))
    release.set()
    assert [frame.index for frame in read] == [0]
