"""The run's folder: the only code that knows its format, which `docs/run-folder.md` sets out."""
