"""A plain PyTorch loop, recorded: how far are its networks from their infinitely wide twins?

pip install torch
python examples/pytorch_loop.py FOLDER_OF_FASHION_MNIST
"""

import gzip
import sys

import numpy as np
import torch

import ntk_vs_finite

POINTS, RATE, STEPS = 512, 0.02, (0, 1, 10, 50)


def rate_factor(width: int) -> float:
    """The kernel of these layers grows about as 400 + width, so one rate would diverge."""
    return 400 / (400 + width)


def read(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    with (
        gzip.open(f"{sys.argv[1]}/{split}-images-idx3-ubyte.gz") as images,
        gzip.open(f"{sys.argv[1]}/{split}-labels-idx1-ubyte.gz") as labels,
    ):
        x = np.frombuffer(images.read(16 + 784 * POINTS), np.uint8, offset=16).reshape(-1, 784)
        y = np.frombuffer(labels.read(8 + POINTS), np.uint8, offset=8)
    return torch.tensor((x - 73.0) / 90).float(), torch.tensor(y).long()


(x, y), (x_test, y_test) = read("train"), read("t10k")
torch.manual_seed(0)
batches = torch.stack([torch.randperm(POINTS)[:64] for _ in range(max(STEPS))])

# What the loop below does. PyTorch's default layers have σw² = σb² = ⅓.
config = ntk_vs_finite.default_config()
config.model.parameterization = "pytorch"
config.model.weight_variances, config.model.bias_variance = (1 / 3,), 1 / 3
config.finite.objective, config.finite.learning_rate = "cross_entropy", RATE
recorder = ntk_vs_finite.Recorder(
    config,
    "runs/pytorch",
    train=(x, y),
    test=(x_test, y_test),
    batches=batches,
    rate_factor=rate_factor,
)

for width in (128, 256, 512, 1024, 2048):
    for member in range(6):
        torch.manual_seed(1000 * width + member)
        network = torch.nn.Sequential(
            *(torch.nn.Linear(784, width), torch.nn.ReLU()),
            *(torch.nn.Linear(width, width), torch.nn.ReLU()),
            torch.nn.Linear(width, 10),
        )
        optimizer = torch.optim.SGD(network.parameters(), lr=RATE * rate_factor(width))
        for step in range(max(STEPS) + 1):
            if step in STEPS:
                with torch.no_grad():
                    hidden = [network[:2](x), network[:4](x)]
                    recorder.add(width, member, step, network(x), network(x_test), hidden)
            if step < max(STEPS):
                rows = batches[step]
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
                optimizer.step()

run = recorder.finish()
print("The regime:", run.regimes.regime[0])
laws = run.convergence.query("quantity == 'output_rms' and split == 'test' and step > 0")
print(laws[["step", "exponent", "exponent_low", "exponent_high"]].to_string(index=False))
