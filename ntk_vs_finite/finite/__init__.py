"""Trains ensembles of finite networks. Each of the first four modules is built on the one before.

- `member` holds one network's state and the pure functions that train it, with `updates`.
- `ensemble` compiles those for a group of networks, over `devices` and within `memory`.
- `trainer` takes a group through its schedule, and saves its checkpoints.
- `train_widths` does that for every width, several at once with `threads`.
- `restore` reads networks back, and `identity` checks that a user's code has not changed.
"""
