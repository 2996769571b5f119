"""Means with their 95% intervals."""

from math import sqrt
from statistics import fmean, stdev
from typing import Iterable

STUDENT_T = {1: 12.71, 2: 4.30, 3: 3.18}  # by degrees of freedom


def student_t(freedom: int) -> float:
    return STUDENT_T.get(freedom) or 1.96 + 2.37 / freedom + 3.6 / freedom**2


def mean(samples: Iterable[float]) -> str:
    values = list(samples)
    return f"{fmean(values):.2f}" if values else "-"


def interval(samples: Iterable[float]) -> str:
    values = list(samples)
    if len(values) < 2:
        return f"{mean(values)} ± ?"
    return f"{mean(values)} ± {student_t(len(values) - 1) * stdev(values) / sqrt(len(values)):.2f}"
