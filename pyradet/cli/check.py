import argparse
import json
from dataclasses import asdict

from ..data.dataset import open_dataset
from ..data.problems import describe
from ..data.summary import SIZES, sheet, summarise
from ..drawing import save_image
from ..errors import UserError


def main(args: argparse.Namespace) -> int:
    dataset = open_dataset(args.data, exif=args.exif, val_share=args.val_share, as_read=True)
    if args.sheet and dataset.holds(args.sheet):
        raise UserError(f"{args.sheet} is inside the dataset, which is never written to. Choose another place.")
    splits = {name: summarise(split) for name, split in dataset.splits.items()}
    problems = dataset.problems
    errors = sum(problem.severity == "error" for problem in problems)
    if args.sheet:
        save_image(args.sheet, sheet(dataset))
    if args.json:
        print(
            json.dumps(
                {"classes": dataset.classes, "splits": splits, "problems": list(map(asdict, problems))}, indent=2
            )
        )
        return 2 if errors else 0

    def line(values: list[object], title: str) -> None:
        print("".join(f"{value:>9}" for value in values) + f"  {title}".rstrip())

    line(list(splits), "")
    for key in ("images", "backgrounds", "objects", "masks", "most_objects"):
        line([split[key] for split in splits.values()], key.replace("most_objects", "objects in the fullest image"))
    print("Objects by class")
    for name in dataset.classes:
        line([split["classes"][name] for split in splits.values()], name)
    print("Objects by size")
    for name, meaning in SIZES.items():
        line([split["sizes"][name] for split in splits.values()], f"{name}: {meaning}")
    if problems:
        print(describe(problems))
    print(f"{errors} errors, {len(problems) - errors} warnings.")
    return 2 if errors else 0
