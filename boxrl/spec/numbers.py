"""Decimal numbers as files spell them, and their nearest floats."""

import itertools
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

import numpy as np

from boxrl.arrays import Array

MAX_DIGITS = 1200  # any float64 written out in full has fewer
MAX_EXPONENT = 1200
NUMBER = re.compile(rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE]([-+]?\d+))?")
_SHORT_FRACTION_BITS = 16


class Refusal(Exception):
    """Something that a property may not say. The reader adds the file and the line."""


def check_number(token: bytes) -> bool:
    """Whether the token is a number. One past the limits is refused."""
    match = NUMBER.fullmatch(token)
    if not match:
        return False
    if len(token) > MAX_DIGITS:
        raise Refusal(f"a number is longer than the limit of {MAX_DIGITS:,} digits")
    if abs(int(match[1] or 0)) > MAX_EXPONENT:
        raise Refusal(f"the exponent of {token.decode()} is past the limit of {MAX_EXPONENT:,}")
    if math.isinf(float(token)):
        raise Refusal(f"{token.decode()} is too large for a float64")
    return True


def exact_number(token: bytes) -> Fraction:
    return Fraction(*Decimal(token.decode()).as_integer_ratio())


def surely_exact(tokens: Sequence[bytes], values: Array) -> Array:
    """Where a float64 is the very number that its token spells. Long binary fractions count as unsure."""
    scaled = values * 2.0**_SHORT_FRACTION_BITS
    exact: Array = scaled == np.rint(scaled)
    candidates = list(itertools.compress(tokens, exact.tolist()))
    answers = {
        token: Decimal(token.decode()) == Decimal.from_float(float(token)) for token in set(candidates)
    }
    exact[np.flatnonzero(exact)] = list(map(answers.__getitem__, candidates))
    return exact


def nearest_float(number: Fraction) -> float:
    try:
        return number.numerator / number.denominator
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def float_above(number: Fraction) -> float:
    """The least float64 that is not below the number."""
    nearest = nearest_float(number)
    return math.nextafter(nearest, math.inf) if nearest < number else nearest
