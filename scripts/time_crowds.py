"""Time a bottom-up model on a picture of one figure and on one of thirty, grouping included.

python scripts/time_crowds.py runs/bottom_up 384x384   # any input size at which it finds them
python scripts/time_crowds.py runs/bottom_up_finetune 336x448 photo.jpg   # one person, who is then tiled thirty times
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np

import kbof_jax
from kbof_jax.datasets.figures import draw_scene
from kbof_jax.media.photos import read_photo

SIDE, PHOTO_SIDES, ROUNDS = 576, (640, 480), 31


def main() -> None:
    name, size, *photo = sys.argv[1:]
    model = kbof_jax.load(name, input_size=tuple(map(int, size.split("x"))))
    pictures = [draw_scene(np.random.default_rng(4), count, SIDE)[0] for count in (1, 30)]
    if photo:
        one = read_photo(Path(photo[0]))
        pictures = [
            cv2.resize(own, PHOTO_SIDES, interpolation=cv2.INTER_AREA) for own in (one, np.tile(one, (5, 6, 1)))
        ]
    found, seconds = [len(model.predict(pixels)) for pixels in pictures], np.zeros((ROUNDS, len(pictures)))
    for turn, which in np.ndindex(seconds.shape):
        started = time.perf_counter()
        model.predict(pictures[which])
        seconds[turn, which] = time.perf_counter() - started
    for count, own in zip(found, seconds.T, strict=True):
        print(f"{count} found: {1000 * np.median(own):.1f} ms, {np.median(own / seconds[:, 0]):.2f} times the first")


if __name__ == "__main__":
    main()
