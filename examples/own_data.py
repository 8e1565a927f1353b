"""How wide is wide enough for your own data? Here the data are arrays in memory."""

import numpy as np

import ntk_vs_finite

rng = np.random.default_rng(0)
x = rng.normal(size=(80, 5))
y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]

config = ntk_vs_finite.get_config("from_file")
config.model.activation = "gelu"
config.finite.widths = (16, 64, 256)
run = ntk_vs_finite.run(config, "runs/own_data", train=(x, y))

verdicts = run.convergence.query("tau == 1 and split == 'test'")
print(verdicts[["quantity", "exponent", "width_needed", "verdict"]].to_string(index=False))
run.plot("loss").savefig("runs/own_data/my_loss.png")

limit, narrow = run.predictions(tau=1), run.predictions(width=16, tau=1)
print("First test point:", limit.mean[0], "at infinite width,", narrow.mean[0], "at width 16")
