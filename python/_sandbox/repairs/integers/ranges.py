"""Lets `random` draw from a range of 2**31 items or more, whose length `len` cannot return here."""

from typing import Any

from ... import hooks


def _length(population: Any) -> int:
    """As `len`, but also for such a range. `install` makes this the `len` that the `random` module sees."""
    try:
        return len(population)
    except OverflowError:
        # A desktop's `len` fails too from 2**63.
        if type(population) is range and (length := population.index(population[-1]) + 1) < 2**63:
            return length
        raise


def install() -> None:
    hooks.after_import("random")(lambda random: setattr(random, "len", _length))
