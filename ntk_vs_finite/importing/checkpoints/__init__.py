"""Imports the checkpoints that a user's own training loop has saved.

- `pattern` finds them, and `formats` reads them.
- `tensors` finds a module's parameters among all that a checkpoint holds.
- `loader` and `module` turn a checkpoint into measurements, by the user's function or module.
- `replay` repeats the first updates, to check that the config describes the user's training.
- `reading` takes what is new since the last import, and `api` puts all of this together.
"""
