"""Turns a `RawDataset` from any source into a `Dataset`. `pipeline.prepare` runs the steps."""
