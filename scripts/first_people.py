"""Make a data set whose two splits are the same few people, to check that a recipe can memorise them."""

import argparse
import json
from pathlib import Path


def write_first_people(labels: Path, out: Path, count: int) -> None:
    document = json.loads(labels.read_bytes())
    people = [entry for entry in document["annotations"] if any(entry["keypoints"][2::3]) and not entry["iscrowd"]]
    document["annotations"] = people[:count]
    shown = {entry["image_id"] for entry in document["annotations"]}
    document["images"] = [image for image in document["images"] if image["id"] in shown]
    out.mkdir(parents=True, exist_ok=True)
    for split in ("train", "val"):
        (out / f"{split}.json").write_text(json.dumps(document))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a COCO annotation file")
    parser.add_argument("out", type=Path, help="the new data set's folder")
    parser.add_argument("--count", type=int, default=32)
    write_first_people(**vars(parser.parse_args()))
