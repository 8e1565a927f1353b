"""Turns columns of cells, as a reader found them, into checked numbers and labels.

A reader makes a `RawTable` (`table`) of `RawColumn`s (`column`). `selection` picks its inputs and
targets, and `cleaning` checks and converts them. The other modules recognise what a column holds.
"""
