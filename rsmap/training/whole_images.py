"""Training chips that are each one whole image with one label, as the papers train."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from torch.utils.data import Dataset

from rsmap.training.augment import augmented
from rsmap.training.folders import Labelled
from rsmap.training.labelled_chip import Sample
from rsmap.training.reader import Reader, middle_chip
from rsmap.training.recipe import Recipe


class WholeImages(Dataset[Sample]):
    """The images once each, in order and as they are."""

    def __init__(self, images: Sequence[Labelled], reader: Reader, classes: int) -> None:
        self.images, self.reader, self.classes = images, reader, classes

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Sample:
        image = self.images[index]
        shares = np.zeros((self.classes, 1, 1), np.float32)
        shares[image.label] = 1
        return Sample(middle_chip(self.reader.read(image.path)), shares)


class Shuffled(Dataset[Sample]):
    """Epoch after epoch. Sample number `index` is always the same one, so a run resumes exactly."""

    def __init__(self, images: WholeImages, recipe: Recipe, count: int) -> None:
        self.images, self.recipe, self.count = images, recipe, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Sample:
        epoch, place = divmod(index, len(self.images))
        sample = self.images[_order(self.recipe.seed, epoch, len(self.images))[place]]
        rng = np.random.default_rng([self.recipe.seed, index])
        usual = self.images.reader.scaling.mean
        return sample._replace(image=augmented(rng, sample.image, self.recipe.augment, usual))


@lru_cache(2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, count]).permutation(count)
