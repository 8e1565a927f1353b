"""Measures how well a hidden layer's features suit the targets."""

from ntk_vs_finite.estimators.array import Array

ALIGNMENT_POINTS = 512  # The alignment is measured on at most this many training points.


def alignment(h: Array, y: Array) -> Array:
    """Returns the centred kernel alignment of Cortes et al. (2012), a scalar from 0 to 1.

    It is the cosine between the centred Gram matrices `h hᵀ` and `y yᵀ`.

    Args:
      h: `(points, ...)`, the layer's activations.
      y: `(points, ...)`, the targets.
    """
    xp = h.__array_namespace__()

    def unit_gram(rows: Array) -> Array:
        centred = (rows - rows.mean(0)).reshape(len(rows), -1)
        centred = centred / xp.abs(centred).max()  # Keeps the fourth powers from overflowing.
        gram = centred @ centred.T
        return gram / xp.sqrt(xp.square(gram).sum())

    return (unit_gram(h) * unit_gram(y)).sum()
