"""An encoder with one of two heads: a label a chip, or a grid of cells."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from rsmap.core.choices import CELLS, Head
from rsmap.models.layers.metaformer import on_tokens

DENSE_WIDTH = 96


class ChipHead(nn.Module):
    """Global average pooling and a linear layer: (batch, classes)."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.score = nn.Linear(channels[-1], num_classes)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        return self.score(stages[-1].mean((2, 3)))


class DenseHead(nn.Module):
    """Adds the last three feature maps on the cell grid: (batch, classes, 28, 28)."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        width = DENSE_WIDTH
        self.projections = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, width)) for size in channels[-3:]
        )
        self.score = nn.Sequential(
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(width, num_classes, 1),
        )

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        levels = []
        for project, features in zip(self.projections, stages[-3:], strict=True):
            level = on_tokens(project, features)
            if level.shape[-1] != CELLS:
                level = nn.functional.interpolate(level, (CELLS, CELLS), mode="bilinear")
            levels.append(level)
        return self.score(sum(levels[1:], levels[0]))


class Encoder(nn.Module):
    """Turns images into a list of feature maps, finest first and the final features last."""

    title: ClassVar[str]
    paper_options: ClassVar[dict[str, Any]] = {}
    """Options that give the published size, where the defaults do not."""
    chip_head: ClassVar[type[nn.Module]] = ChipHead
    backbone_repo: ClassVar[str | None] = None
    """The hub model that the backbone starts from. Weights files name that module `trunk`."""

    channels: list[int]
    """Channels of each feature map."""

    def backbone_tensors(self, pretrained: dict[str, Tensor]) -> dict[str, Tensor]:
        """The hub model's tensors, under the names that they have in the backbone."""
        return pretrained

    def last_tokens(self) -> nn.Module | None:
        """For a network that ends in a class token: the last layer whose patches bear on it."""
        return None


class Classifier(nn.Module):
    """Normalised images (batch, bands, 224, 224) in, logits out."""

    def __init__(self, encoder: Encoder, head: Head, num_classes: int) -> None:
        super().__init__()
        self.colours: nn.Module = nn.Identity()
        self.encoder = encoder
        self.head = (encoder.chip_head if head == "chip" else DenseHead)(
            encoder.channels, num_classes
        )

    def class_tensors(self) -> list[str]:
        """Names of the tensors that score the classes, which other classes cannot reuse."""
        last = "head.score.3" if isinstance(self.head, DenseHead) else "head"
        return [name for name, _ in self.get_submodule(last).named_parameters(last)]

    def stages(self, image: Tensor) -> list[Tensor]:
        return self.encoder(self.colours(image))

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.stages(image))
