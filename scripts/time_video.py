"""Time `kbof predict` on a video with default settings: with empty caches, again, and on its first tenth.

python scripts/time_video.py people.mp4
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

from kbof_jax.media.video_reader import Video
from kbof_jax.media.video_sources import name_video
from kbof_jax.media.video_writer import writing_video


def predict(title: str, video: Path, folder: Path) -> list[dict]:
    command = [str(Path(sys.executable).with_name("kbof")), "predict", str(video), "--out", str(folder / title)]
    caches = {"KBOF_COMPILED": str(folder), "JAX_COMPILATION_CACHE_DIR": str(folder)}
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, env=os.environ | caches, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    seconds, records = time.perf_counter() - started, json.loads((folder / title / "poses.json").read_text())
    print(f"{title}: {seconds:.1f} s for {records[-1]['time']:.1f} s of video, {usage.ru_maxrss / 1e6:.2f} GB")
    return records


def main() -> None:
    video = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as name:
        predict("cold", video, folder := Path(name))
        records = predict("warm", video, folder)
        frames = islice(Video(name_video(video)).frames(), len(records) // 10)
        with writing_video(folder / "tenth.mp4", first := next(frames), "") as add:
            add(first)
            for frame in frames:
                add(frame)
        predict("tenth", folder / "tenth.mp4", folder)
    seen = defaultdict(list)
    for record in records:
        for person in record["people"]:
            seen[person["track_id"]].append(record["frame"])
    for number, own in seen.items():
        print(f"Track {number}: frames {own[0]} to {own[-1]}, absent from {own[-1] - own[0] + 1 - len(own)} of them")


if __name__ == "__main__":
    main()
