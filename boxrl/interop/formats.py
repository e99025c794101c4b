"""The words that `convert` takes."""

from typing import Literal

Format = Literal["vnnlib", "vnnlib2", "nnet", "rlv"]
Form = Literal["plain", "robustness"]
