"""Makes `results.csv` and the smaller tables of a run. `assembly.build` is the entry point."""
