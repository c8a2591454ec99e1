"""Train the five networks on the same splits, and set them beside their papers' figures.

    python workflows/compare.py UCMerced_LandUse --name "UC Merced" --ground-size 0.3 -o comparison

Finished weights in the output folder are kept, and an interrupted run goes on.
"""

import argparse
import logging
import sys
from pathlib import Path

import rsmap
from rsmap.cli.terminal import print_table, progress_bar
from rsmap.core.legend import name_key
from rsmap.io.tables import read_table, write_table
from rsmap.models.listing import count_parameters
from rsmap.models.weights.file import Weights, read_weights
from rsmap.runtime import Network
from rsmap.training.evaluate import evaluate, summarise
from rsmap.training.held_out import held_out, recipe_of
from rsmap.training.loop import train
from rsmap.training.recipe import Recipe, read_recipe

COLUMNS = (
    "model",
    "epochs",
    "runs",
    "accuracy",
    "deviation",
    "published",
    "parameters_m",
    "chips_a_second",
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="class folders")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder")
    parser.add_argument("--name", help="as the papers call the data, such as AID or 'UC Merced'")
    parser.add_argument("--ground-size", type=float, help="metres in a pixel of the images")
    parser.add_argument("--train-share", type=float, help="default: each recipe's")
    parser.add_argument("--recipes", type=Path, default=Path(__file__).parent / "papers")
    parser.add_argument("--models", nargs="+", help="default: all that have a recipe")
    parser.add_argument("--repeats", type=int, help="default: the most that a recipe asks for")
    parser.add_argument("--workers", type=int, default=1, help="GPUs that share each batch")
    return parser.parse_args()


def trained(given: argparse.Namespace, recipe: Recipe, path: Path) -> Weights:
    if not path.exists():
        with progress_bar() as show:
            train(given.data, path, recipe, workers=given.workers, progress=show)
    weights = read_weights(path)
    if recipe_of(weights).model_copy(update={"classes": recipe.classes}) != recipe:
        raise rsmap.RsmapError(f"{path} is from another recipe or split. Change -o.")
    return weights


def compare_one(given: argparse.Namespace, path: Path, repeats: int) -> tuple[str, ...]:
    data = {"ground_size": given.ground_size, "train_share": given.train_share}
    data = {name: value for name, value in data.items() if value is not None}
    recipe, runs = read_recipe(path, {"data": data}), []
    for seed in range(repeats):
        seeded = recipe.model_copy(update={"seed": seed})
        weights = trained(given, seeded, given.output / f"{path.stem}_{seed}.safetensors")
        images = held_out(given.data, weights, "test", {})
        if {image.digest for image in images.images} != weights.digests("test"):
            raise rsmap.RsmapError(f"{weights.path} is from other data. Change -o.")
        runs.append(evaluate(Network(weights), images))
    summary, name = summarise(runs), name_key(given.name or given.data.name)
    share = weights.info.training.split["train_share"]
    published = [
        f"{figure.accuracy:.2f}"
        for figure in recipe.published
        if name.startswith(name_key(figure.data)) and figure.train_share == share
    ]
    return (
        path.stem,
        f"{recipe.schedule.epochs:g}" if recipe.schedule.epochs else "",
        str(len(runs)),
        f"{100 * summary['overall_accuracy']:.2f}",
        f"{100 * summary['overall_accuracy_std']:.2f}" if len(runs) > 1 else "",
        "".join(published),
        f"{count_parameters(recipe.model, **recipe.options) / 1e6:.1f}",
        f"{max(run.chips_a_second for run in runs):.1f}",
    )


def main() -> None:
    given = parse()
    logging.getLogger("rsmap").addHandler(logging.StreamHandler())
    logging.getLogger("rsmap").setLevel(logging.INFO)
    paths = [given.recipes / f"{model}.toml" for model in given.models or ()]
    paths, table = paths or sorted(given.recipes.glob("*.toml")), given.output / "comparison.csv"
    try:
        earlier = read_table(table, {"model": ["model"]}, ["model"]).rows if table.exists() else []
        rows = {row[0]: tuple(row) for row in earlier}
        repeats = given.repeats or max((read_recipe(path).repeats for path in paths), default=1)
        for path in paths:
            rows[path.stem] = compare_one(given, path, repeats)
            write_table(table, [COLUMNS, *rows.values()])
    except rsmap.RsmapError as error:
        sys.exit(f"Error: {error}")
    print_table([COLUMNS, *rows.values()], "<>>>>>>>")


if __name__ == "__main__":
    main()
