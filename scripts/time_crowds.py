"""Time a bottom-up model on a picture of one figure and on one of thirty, grouping included.

python scripts/time_crowds.py runs/bottom_up 384x384   # any input size at which it finds them
python scripts/time_crowds.py runs/photos 336x448 one.jpg thirty.jpg
"""

import sys
import time

import numpy as np

import kbof_jax
from kbof_jax.datasets.figures import draw_scene
from kbof_jax.media.photos import list_photos, read_photo

SIDE, ROUNDS = 576, 31


def main() -> None:
    name, size, *photos = sys.argv[1:]
    model = kbof_jax.load(name, input_size=tuple(map(int, size.split("x"))))
    scenes = [draw_scene(np.random.default_rng(3), count, SIDE)[0] for count in (1, 30)]
    pictures = [read_photo(path) for path in list_photos(*photos)] or scenes
    found, seconds = [len(model.predict(pixels)) for pixels in pictures], np.zeros((ROUNDS, len(pictures)))
    for turn, which in np.ndindex(seconds.shape):
        started = time.perf_counter()
        model.predict(pictures[which])
        seconds[turn, which] = time.perf_counter() - started
    for count, own in zip(found, seconds.T, strict=True):
        print(f"{count} found: {1000 * np.median(own):.1f} ms, {np.median(own / seconds[:, 0]):.2f} times the first")


if __name__ == "__main__":
    main()
