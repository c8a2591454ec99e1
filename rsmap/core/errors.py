"""Errors that a user can fix. Each message names the file, the cause and the remedy."""

import sys
from typing import TYPE_CHECKING

from rsmap.core.secrets import hide_in_error

if TYPE_CHECKING:
    from pydantic import ValidationError


class RsmapError(Exception):
    """Root of every error that rsmap raises on purpose. Neither it nor its causes show a secret."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        hide_in_error(self)
        hide_in_error(sys.exception())  # which is about to become its cause


class SceneError(RsmapError):
    """The scene cannot be read, or its meaning cannot be known."""


class ScalingError(SceneError):
    """What the scene's values mean is in doubt."""


class WeightsError(RsmapError):
    """The weights cannot be loaded or used."""


class UnsuitedError(WeightsError):
    """The weights are sound, but not for this scene."""


class OptionError(RsmapError):
    """An option has a value that cannot be used."""


class OutsideAreaError(OptionError):
    """The scene does not meet the area of interest."""


class OutputError(RsmapError):
    """The result cannot be written."""


class TrainingError(RsmapError):
    """The training data or the recipe cannot be used."""


class LabelError(RsmapError):
    """A map, labels or a legend cannot be read, or do not fit each other."""


def first_problem(error: ValidationError) -> str:
    """One phrase for a failed validation: the field, and what is wrong with it."""
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])
    cause = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {cause}" if field else cause
