"""Where a command writes when it is given no --out."""

from itertools import count
from pathlib import Path


def new_folder(command: str) -> Path:
    """So that no earlier result is lost by default."""
    folders = (Path("runs", f"{command}-{number}" if number > 1 else command) for number in count(1))
    return next(folder for folder in folders if not folder.exists())
