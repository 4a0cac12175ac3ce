"""`kbof compare`."""

from argparse import Namespace
from typing import Any

from kbof_jax.core.files import as_json
from kbof_jax.evaluation.comparison import compare, read_evaluation
from kbof_jax.evaluation.scoring import FEWEST_PICTURES


def run(options: Namespace) -> None:
    result = compare(read_evaluation(options.first), read_evaluation(options.second))
    if options.json:
        print(as_json(result).decode(), end="")
        return
    digits, each = 2 if result["metric"] == "PCKh" else 3, result["per_joint_metric"]
    rows = {result["metric"]: result} | {name: result[name] for name in ["PCK"] if name in result}
    rows |= {f"{each} {joint}": row for joint, row in result["per_joint"].items()}
    width = max(map(len, rows))
    print(f"{'':<{width}}    first   second  difference  95 % interval")
    for name, row in rows.items():
        figures = f"{row['first']:>8.{digits}f} {row['second']:>8.{digits}f} {row['difference']:>+11.{digits}f}"
        print(f"{name:<{width}} {figures}  {_range(row, digits)}{' *' * row['more_than_noise']}")
    if any(row["more_than_noise"] for row in rows.values()):
        print("* More than noise. About one joint in twenty gets this mark by chance.")
    print()
    for key, (old, new) in result["protocol_differences"].items():
        print(f"The evaluations differ in their {key.replace('_', ' ')} too: {old}, then {new}.")
    print(_verdict(result, options, digits))


def _range(row: dict[str, Any], digits: int) -> str:
    return " to ".join(f"{bound:+.{digits}f}" for bound in row["interval"] or ())


def _verdict(result: dict[str, Any], options: Namespace, digits: int) -> str:
    change, data = result["difference"], f"{result['pictures']} labelled pictures of {result['data']}"
    if result["interval"] == [0, 0]:
        return f"There is no difference in {result['metric']} on the {data}."
    claim = (
        f"{options.second} scores {abs(change):.{digits}f} {result['metric']} {'higher' if change > 0 else 'lower'} "
        f"than {options.first} on the {data}."
    )
    if result["pictures"] < FEWEST_PICTURES:
        return f"{claim}\nUnder {FEWEST_PICTURES} pictures are too few to tell that from noise."
    if result["more_than_noise"]:
        return f"{claim}\nThat is more than noise from the choice of pictures. Training with another seed adds its own."
    return f"{claim}\nThat is within noise: other pictures of this kind could give {_range(result, digits)}."
