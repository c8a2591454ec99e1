"""Fitting a new chip head to a pretrained backbone's features, before any other weight moves.

One pass without gradients finds the head that several epochs would, and the first steps then do
not bend good features to suit a random head (Kumar and others, 2022).
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from rsmap.training.run import Run
from rsmap.training.whole_images import WholeImages

PRIOR = 0.01
"""The penalty on the head's squared weights, against the summed loss on features of unit length."""


def fit_head(run: Run, images: WholeImages, on_chips: Callable[[int, int], None]) -> None:
    network, schedule = run.scorer.network, run.plan.recipe.schedule
    batches: list[list[Tensor]] = []
    run.scorer.eval()
    with torch.no_grad(), run.autocast():
        for image, _, _ in DataLoader(images, schedule.batch_size):
            stages = network.stages(run.scorer.standardise(image.to(run.device)))
            batches.append([stage.float().mean((2, 3), keepdim=True) for stage in stages])
            on_chips(min(len(batches) * schedule.batch_size, len(images)), len(images))
    run.scorer.train()
    stages = [torch.cat(parts) for parts in zip(*batches, strict=True)]
    labels = torch.tensor([image.label for image in images.images], device=run.device)
    matrices = [parameter for parameter in network.head.parameters() if parameter.ndim > 1]
    penalty = PRIOR * stages[-1].square().sum() / len(labels) ** 2
    search = torch.optim.LBFGS(
        network.head.parameters(), max_iter=300, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        search.zero_grad()
        total = torch.nn.functional.cross_entropy(
            network.head(stages), labels, label_smoothing=schedule.label_smoothing
        ) + penalty / 2 * sum(matrix.square().sum() for matrix in matrices)
        total.backward()
        return total

    search.step(loss)
