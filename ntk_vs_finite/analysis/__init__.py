"""Turns a run's measurements into tables, and the tables into verdicts.

- `tables` scores the real networks and their limits, and takes the differences, or gaps.
- `verdicts` classifies the regime, and finds the width that is needed for each quantity.
- `conclusions` gathers both for the report.
- `forecast` predicts the gap before any training.
- `lookup` answers single questions about a finished run.
"""
