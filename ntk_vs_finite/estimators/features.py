"""How far a hidden layer has moved, and how well it has come to suit the targets."""

from ntk_vs_finite.estimators.array import Array

ALIGNMENT_POINTS = 512


def alignment(h: Array, y: Array) -> Array:
    """The cosine between the centred `h hᵀ` and `y yᵀ`, from `(points, ...)` arrays of each.

    It is the centred kernel alignment of Cortes et al. (2012).
    """
    xp = h.__array_namespace__()

    def unit_gram(rows: Array) -> Array:
        centred = (rows - rows.mean(0)).reshape(len(rows), -1)
        centred = centred / xp.abs(centred).max()  # Its fourth powers must not overflow.
        gram = centred @ centred.T
        return gram / xp.sqrt(xp.square(gram).sum())

    return (unit_gram(h) * unit_gram(y)).sum()
