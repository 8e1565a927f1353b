"""Applies the estimators to networks that another framework has trained, in this case NumPy."""

import numpy as np

from ntk_vs_finite import estimators

rng = np.random.default_rng(0)
x, x_test = rng.normal(size=(2, 100, 4))
y = np.sign(x[:, 0])

outputs = []
for _ in range(32):
    first, last = rng.normal(size=(4, 64)), rng.normal(size=64)
    hidden, trajectory = np.maximum(x @ first / 2, 0), []
    for _ in range(200):  # Gradient descent on the read-out.
        trajectory.append(hidden @ last / 8)
        last -= 0.02 * hidden.T @ (trajectory[-1] - y) / 8
    outputs.append(np.maximum(x_test @ first / 2, 0) @ last / 8)

bounds = estimators.i_zx(outputs)
length = estimators.path_length(trajectory)[-1]
layer = estimators.gibbs_information(hidden, labels=y)
print(f"The ensemble's I(Z;X|D): at least {bounds.lower:.3f} ± {bounds.stderr.lower:.3f} nats")
print(f"The last member's path length: {length:.3f}")
print(f"Its hidden layer's I(Y;T): {layer.i_yt:.4f} ± {layer.stderr.i_yt:.4f} nats")
