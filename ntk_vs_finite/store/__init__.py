"""The run's folder. Only this package knows its format, which `docs/run-folder.md` sets out."""
