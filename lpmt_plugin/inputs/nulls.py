"""What counts as a missing cell."""

import numpy as np


def is_null(cell: object) -> bool:
    """None, NaN, or pandas' NA, which is known by name so that pandas need not be installed."""
    return (
        cell is None
        or type(cell).__name__ == "NAType"
        or (isinstance(cell, float | np.floating) and cell != cell)
    )
