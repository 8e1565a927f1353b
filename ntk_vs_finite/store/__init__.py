"""The run folder. Only this package knows its format: see `docs/reference/run-folder.md`."""
