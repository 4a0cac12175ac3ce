"""PyTorch's side of the input: a DataLoader that does with OpenCV and NumPy what HRNet's does for each example."""

import json
import os
import sys
from itertools import islice
from pathlib import Path
from typing import Any

from worker import serve

WIDTH, HEIGHT, STRIDE, SIGMA = 192, 256, 4, 2
WORKERS = os.cpu_count() or 1
MIRROR = [0, *(joint + (1 if joint % 2 else -1) for joint in range(1, 17))]


def main(subjects_file: str, batch_size: int) -> None:
    import cv2
    import numpy as np
    import torch
    from torchvision import transforms

    subjects = json.loads(Path(subjects_file).read_text())
    to_input = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229,) * 3)])
    reach, random = 3 * SIGMA, np.random.default_rng(0)

    class Examples(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(subjects)

        def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
            path, (x, y, width, height), joints = subjects[index]
            read: Any = cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
            pixels = cv2.cvtColor(read, cv2.COLOR_BGR2RGB)
            joints, centre = np.array(joints), np.array([x + width / 2, y + height / 2])
            if random.random() < 0.5:
                pixels, joints = pixels[:, ::-1], joints[MIRROR]
                joints[:, 0], centre[0] = pixels.shape[1] - 1 - joints[:, 0], pixels.shape[1] - 1 - centre[0]
            zoom = 1.25 * max(width / WIDTH, height / HEIGHT) * (1 + 0.25 * np.clip(random.normal(), -1, 1))
            degrees = 30 * np.clip(random.normal(), -2, 2) * (random.random() < 0.6)
            matrix = cv2.getRotationMatrix2D(centre.tolist(), degrees, 1 / zoom)
            matrix[:, 2] += (WIDTH / 2, HEIGHT / 2) - centre
            crop = cv2.warpAffine(pixels, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_LINEAR)

            targets = np.zeros((len(joints), HEIGHT // STRIDE, WIDTH // STRIDE), np.float32)
            weights = np.zeros(len(joints), np.float32)
            for joint in np.flatnonzero(joints[:, 2]):
                column, row = (int(value / STRIDE + 0.5) for value in matrix @ (*joints[joint, :2], 1))
                left, right = max(0, column - reach), min(targets.shape[2], column + reach + 1)
                top, bottom = max(0, row - reach), min(targets.shape[1], row + reach + 1)
                if left < right and top < bottom:
                    squares = (np.arange(left, right) - column) ** 2 + (np.arange(top, bottom)[:, None] - row) ** 2
                    targets[joint, top:bottom, left:right], weights[joint] = np.exp(-squares / (2 * SIGMA**2)), 1
            return to_input(crop), torch.from_numpy(targets), torch.from_numpy(weights)

    cv2.setNumThreads(1)  # each worker has one core
    endless = torch.utils.data.RandomSampler(range(len(subjects)), num_samples=10**9)
    options = {"sampler": endless, "num_workers": WORKERS, "multiprocessing_context": "fork"}
    batches = iter(torch.utils.data.DataLoader(Examples(), batch_size, **options))

    def take_steps(count: int) -> None:
        for _ in islice(batches, count):
            pass

    serve(take_steps, lambda: {"library": f"PyTorch {torch.__version__}"}, lead_in=4 * WORKERS)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
