"""Fits of a quantity against the networks' width, with 95% intervals.

Every fit takes a `series.WidthSeries`, and is built on `least_squares`. A gap is the difference in
some quantity between finite networks and their infinite-width limit.

- `power_law` fits `A · width^b` to a gap, to test the exponent that theory predicts.
- `gap_laws` assumes that exponent, to find the width at which the gap falls to a target.
- `scatter` does the work of those two for ensembles that are too small to have errors.
- `expansion` fits `a + b/width`, to extrapolate an average to infinite width.
- `trends` tells whether a positive quantity grows with width, holds or falls.
"""
