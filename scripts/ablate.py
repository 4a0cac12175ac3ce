"""Train variants of a recipe with several seeds, and tabulate what each is worth. Run it again to resume.

  python scripts/ablate.py --steps 400                                 # all variants, on generated figures
  python scripts/ablate.py --config starter --data mpii --steps 250 --seeds 0 --variants main
  python scripts/ablate.py --steps 400 --variants all --try wide model.head.width=64

Any --config.KEY=VALUE applies to every variant.
"""

import argparse
import json
import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file
from scipy import stats

import kbof_jax
from kbof_jax.cli.arguments import take_overrides
from kbof_jax.datasets.figures import write_figures
from kbof_jax.evaluation.comparison import StoredEvaluation, check_same_data, read_evaluation

NO_HEAD, NO_FIELDS, NO_DISCRIMINATOR = "model.head.kind=off", "model.fields=off", "loss.adversarial_weight=0"
FIGURES = 2000, 500


class Variant(NamedTuple):
    against: str | None
    changes: list[str]


MAIN = {
    "baseline": Variant(None, [NO_HEAD, NO_FIELDS, NO_DISCRIMINATOR]),
    "head": Variant("baseline", [NO_FIELDS, NO_DISCRIMINATOR]),
    "kbof": Variant("baseline", [NO_HEAD, NO_DISCRIMINATOR]),
    "discriminator": Variant("baseline", [NO_HEAD, NO_FIELDS]),
    "all": Variant("baseline", []),
}
DETAILS = {
    "one-way": ["model.fields=one_way"],
    "stages-1+1": ["model.field_stages=1"],
    "stages-3+1": ["model.field_stages=3"],
    "stages-2+2": ["model.heatmap_stages=2"],
    "heatmaps-first": ["model.heatmaps_first=true"],
    "undilated": ["model.head.dilations=1,1,1"],
    "dilations-1-6-12-18": ["model.head.dilations=1,6,12,18"],
    "nearest": ["model.upsampling=nearest"],
    "lambda-0": [NO_DISCRIMINATOR],
    "lambda-1e-4": ["loss.adversarial_weight=1e-4"],
    "lambda-0.1": ["loss.adversarial_weight=0.1"],
}


def difference(firsts: list[StoredEvaluation], seconds: list[StoredEvaluation], metric: str) -> tuple[float, float]:
    """The mean over seeds, and the half-width of its 95 % interval.

    The variance over pictures is a paired bootstrap's. That over seeds is added, with Satterthwaite's degrees of
    freedom. The seeds' differences hold some of the pictures' noise too, so the interval errs on the wide side.
    """
    for other in (*firsts, *seconds):
        check_same_data(firsts[0], other)
    pairs = list(zip(firsts, seconds, strict=True))
    changes = np.array([b.metrics[metric] - a.metrics[metric] for a, b in pairs])
    resampled = [b.outcomes.resampled_scores()[metric] - a.outcomes.resampled_scores()[metric] for a, b in pairs]
    of_seeds = changes.var(ddof=1) / len(pairs) if len(pairs) > 1 else 0
    variance = np.nanvar(np.mean(resampled, axis=0)) + of_seeds
    freedom = (len(pairs) - 1) * (variance / of_seeds) ** 2 if of_seeds else np.inf
    return float(changes.mean()), float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))


def table(variants: dict[str, Variant], runs: dict[str, list[Path]]) -> str:
    evaluations = {name: list(map(read_evaluation, folders)) for name, folders in runs.items()}
    metric, digits = ("AP", 3) if "AP" in next(iter(evaluations.values()))[0].metrics else ("PCKh", 1)
    lines = [
        f"| Variant | {metric} | Against | Difference | 95 % interval | Weights, M | Examples/s |",
        "|---" * 7 + "|",
    ]
    for name, own in evaluations.items():
        scores, against, compared = [run.metrics[metric] for run in own], variants[name].against, ["", "", ""]
        if against in evaluations:
            change, spread = difference(evaluations[against], own, metric)
            mark, bounds = "**" * (abs(change) > spread), (change - spread, change + spread)
            compared = [against, f"{mark}{change:+.{digits}f}{mark}", " to ".join(f"{b:+.{digits}f}" for b in bounds)]
        tensors = load_file(runs[name][0] / "model.safetensors")
        weights = sum(tensor.size for key, tensor in tensors.items() if key.startswith("params/"))
        logs = [json.loads(line) for run in runs[name] for line in (run / "metrics.jsonl").read_text().splitlines()]
        speed = np.median([line["examples_per_second"] for line in logs])
        cells = [name, f"{np.mean(scores):.{digits}f}", *compared, f"{weights / 1e6:.2f}", f"{speed:.3g}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def parse(words: list[str]) -> tuple[argparse.Namespace, dict[str, Variant]]:
    known = MAIN | {name: Variant("all", changes) for name, changes in DETAILS.items()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default="demo", metavar="NAME|FILE", help="the recipe with every idea in it")
    parser.add_argument("--data", type=Path, help="default: generated figures")
    parser.add_argument("--steps", type=int, required=True, help="of every run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", choices=["main", *known], default=list(known), metavar="NAME")
    parser.add_argument("--try", dest="own", nargs="+", action="append", default=[], metavar=("NAME", "KEY=VALUE"))
    parser.add_argument("--out", type=Path, default=Path("runs/ablations"))
    overrides, words = take_overrides(words)
    options = parser.parse_args(words, argparse.Namespace(overrides=overrides))
    if any(not changes or name in known or "=" in name for name, *changes in options.own):
        parser.error("--try takes a new name, then its settings, as in: --try wide model.head.width=64")
    wanted = {*options.variants, *(MAIN if "main" in options.variants else ()), *["all"] * bool(options.own)}
    chosen = {name: variant for name, variant in known.items() if name in wanted}
    return options, chosen | {name: Variant("all", changes) for name, *changes in options.own}


def main(words: list[str]) -> None:
    options, variants = parse(words)
    kbof_jax.tune_process()
    from kbof_jax.training.data import open_data  # these load JAX, which must come after that
    from kbof_jax.training.recipes import override, to_settings

    data = options.data or options.out / "figures"
    if not options.data and not (data / "annotations/person_keypoints_val.json").exists():
        write_figures(data, *FIGURES, seed=0)
    configs = {}
    for seed in options.seeds:  # so an unfinished study has whole seeds
        for name, variant in variants.items():
            config = kbof_jax.load_recipe(options.config)
            # One validation, at the end: the best of several would flatter the noisier variants.
            config.update(data=str(data), seed=seed, minutes=None, steps=options.steps, eval_every=options.steps)
            for key, value in (*options.overrides, *(change.partition("=")[::2] for change in variant.changes)):
                override(config, key, value)
            to_settings(config)  # a mistake shows before any run starts
            configs[options.out / name / f"seed-{seed}"] = config
    first = to_settings(next(iter(configs.values())))
    if len({open_data(data, replace(first, seed=seed))[1].fingerprint() for seed in options.seeds}) > 1:
        raise kbof_jax.UserError(
            f"{data} has no validation split, so each seed would hold out other pictures. Add one."
        )

    for number, (workdir, config) in enumerate(configs.items(), start=1):
        print(f"Run {number} of {len(configs)}: {workdir}", file=sys.stderr)
        kbof_jax.train(config, workdir)
    text = table(variants, {name: [options.out / name / f"seed-{seed}" for seed in options.seeds] for name in variants})
    (options.out / "table.md").write_text(f"{text}\n")
    print(text)


if __name__ == "__main__":
    logging.getLogger("kbof_jax").setLevel(logging.INFO)
    logging.getLogger("kbof_jax").addHandler(logging.StreamHandler())
    logging.getLogger("kbof_jax").propagate = False
    try:
        main(sys.argv[1:])
    except kbof_jax.UserError as error:
        sys.exit(f"error: {error}")
