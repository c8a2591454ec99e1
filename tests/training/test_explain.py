import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, class_folders, csv_rows, landscape, random_weights, rgb_image, tiny_recipe
from PIL import Image

from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import read_weights
from rsmap.training.explain import grad_cam


@pytest.mark.parametrize("head", ["chip", "dense"])
@pytest.mark.parametrize("model", TINY)
def test_every_network_has_a_heat_map_for_each_class(model, head):
    weights = random_weights(Path("w"), model=model, options=TINY[model], head=head)
    scorer, chip = load_scorer(read_weights(weights)), rgb_image(landscape(224, 224))
    found = [grad_cam(scorer, chip, 4, label) for label in range(4)]
    lit = [explained.heat for explained in found if explained.heat.any()]
    assert lit
    assert all(heat.shape == (224, 224) and heat.min() >= 0 and heat.max() == 1 for heat in lit)
    assert all(heat.std() > 0 for heat in lit)
    expected = scorer(torch.from_numpy(chip[None])).mean((0, 1, 2))
    assert [explained.probability for explained in found] == pytest.approx(expected.tolist(), 1e-4)


def test_under_a_pooling_head_it_is_the_class_activation_map():
    scorer = load_scorer(read_weights(random_weights(Path("w"), head="chip")))
    chip = rgb_image(landscape(224, 224))
    found = grad_cam(scorer, chip, 4)
    features = scorer.network.encoder(scorer.standardise(torch.from_numpy(chip[None])))[-1]
    matrix = scorer.network.head.score.weight
    activation = torch.einsum("c,ncij->nij", matrix[found.label] - matrix.mean(0), features)
    large = torch.nn.functional.interpolate(activation[None], 224, mode="bilinear")[0, 0].relu()
    np.testing.assert_allclose(found.heat, large / large.max(), atol=1e-4)


def test_the_command_draws_held_out_images_and_their_features(command):
    data = class_folders("data", count=15)
    command("train", data, "--recipe", tiny_recipe(), "--ground-size", 10, "-o", "w")
    report = json.loads(command("explain", data, "--weights", "w", "--json")[1])
    assert [shown["class"] for shown in report["images"]] == ["field", "forest", "town", "water"]
    assert all(Image.open(name).width > 500 for name in report["files"][:2])
    rows = csv_rows(report["files"][2])
    points = np.array([(row["x"], row["y"]) for row in rows], float)
    nearest = np.linalg.norm(points - points[:, None], axis=2).argsort(1)[:, 1]
    assert [rows[other]["class"] for other in nearest] == [row["class"] for row in rows]

    words = "explain data/town/0.png --weights w -o one --json --class"
    (shown,) = json.loads(command(*words.split(), "Water")[1])["images"]
    assert (shown["class"], shown["probability"] < 0.5) == ("water", True)
    assert "one of field, forest" in command(*words.split(), "sea")[2]
