"""Analyses the checkpoints of a PyTorch width sweep: do these networks approach a kernel limit?

pip install torch
python examples/pytorch_checkpoints.py

The first half stands for a training script that you already have. The second half is all that you
add to it: a function that runs one checkpoint, and a config that describes the training.
"""

import pathlib

import torch

import ntk_vs_finite

RATE, STEPS = 0.01, (0, 1, 10, 30, 100)


class Network(torch.nn.Module):
    """Two hidden layers in the NTK parameterisation: unit weights, scaled by 1/√fan-in."""

    def __init__(self, width: int) -> None:
        super().__init__()
        shapes = [(8, width), (width, width), (width, 1)]
        self.weights = torch.nn.ParameterList(torch.randn(shape) for shape in shapes)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Returns the outputs, and the activations of each hidden layer."""
        *layers, read_out = self.weights
        hidden = []
        for weight in layers:
            x = torch.erf(x @ weight / len(weight) ** 0.5)
            hidden.append(x)
        return x @ read_out / len(read_out) ** 0.5, hidden


torch.manual_seed(0)
x, x_test = torch.randn(2, 64, 8)
y, y_test = torch.sin(2 * x[:, :1]), torch.sin(2 * x_test[:, :1])

for width in (64, 128, 256, 512, 1024):
    for seed in range(4):
        torch.manual_seed(1000 * width + seed)
        network, folder = Network(width), pathlib.Path(f"runs/torch_sweep/w{width}-seed{seed}")
        folder.mkdir(parents=True, exist_ok=True)
        optimizer = torch.optim.SGD(network.parameters(), lr=RATE)
        for step in range(max(STEPS) + 1):
            if step in STEPS:
                torch.save(network.state_dict(), folder / f"step{step:05d}.pt")
            optimizer.zero_grad()
            (0.5 * (network(x)[0] - y).square().sum()).backward()
            optimizer.step()


@torch.no_grad()
def predict(path: str, width: int, x: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Runs one checkpoint. `weights_only=True` reads tensors, and never runs code from the file."""
    network = Network(width)
    network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    return network.eval()(x)


# The same network in the built-in layers, whose infinite-width kernel is known.
config = ntk_vs_finite.default_config()
config.model.depth, config.model.activation = 2, "erf"
config.model.weight_variances, config.model.bias_variance = (1.0,), 0.0
config.finite.learning_rate = RATE

run = ntk_vs_finite.from_checkpoints(
    config,
    "runs/torch_analysis",
    "runs/torch_sweep/w{width}-seed{member}/step{step}.pt",
    train=(x, y),
    test=(x_test, y_test),
    predict=predict,
)
print("The regime:", run.regimes.regime[0])
print(run.summary()[["quantity", "finite", "limit", "gap", "width_needed"]].to_string(index=False))
