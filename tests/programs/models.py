"""Small workloads of many kinds. Each function builds one, and returns what runs a step of it."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def training(model, inputs, optimizer=torch.optim.SGD, **options):
    stepper = optimizer(model.parameters(), lr=0.01, **options)

    def step():
        output = model(inputs)
        loss = (output[0] if isinstance(output, tuple) else output).float().square().mean()
        loss.backward()
        stepper.step()
        stepper.zero_grad()
        return loss

    return step


def perceptron():
    return training(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), torch.randn(3, 4), momentum=0.9)


def convolution():
    layers = (nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout())
    return training(nn.Sequential(*layers, nn.Linear(36, 2)), torch.randn(2, 3, 8, 8), torch.optim.Adam)


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = nn.Sequential(nn.Embedding(20, 16), nn.TransformerEncoder(layer, 2))
    return training(model, torch.randint(20, (2, 5)), torch.optim.AdamW, foreach=True)


def recurrent():
    return training(nn.GRU(4, 6, 2), torch.randn(3, 2, 4), torch.optim.RMSprop)


def autocast():
    model, inputs = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8)), torch.randn(3, 4)

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            loss = functional.cross_entropy(model(inputs), torch.tensor([0, 1, 2]))
        loss.backward()
        return loss

    return step


def checkpointed():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh()), nn.Linear(4, 4)

        def forward(self, x):
            return self.second(checkpoint(self.first, x, use_reentrant=False))

    return training(Net(), torch.randn(3, 4))


def inference():
    model, inputs = nn.Sequential(nn.Linear(4, 8), nn.Softmax(-1)).eval(), torch.randn(2, 3, 4)

    @torch.inference_mode()
    def step():
        return model(inputs).topk(2).values.sum()

    return step


def arithmetic():
    x = torch.randn(4, 6)

    def step():
        with torch.profiler.record_function("a range"):
            y = torch.einsum("ij,kj->ik", x, x)[1:, ::2].to(torch.float64).clamp(min=-0.5) * 1e-5
        z = torch.cat([y, y.flip(0)], 1).masked_fill(torch.eye(3, 4, dtype=torch.bool), -torch.inf)
        z[0, 1] = 2
        indices = torch.arange(3).unsqueeze(1)
        spectrum = torch.fft.rfft(x) * (1 + 2j)
        rounded = torch.div(z.exp().gather(1, indices), 3, rounding_mode="floor")
        return rounded.sum() + spectrum.abs().max() + functional.pad(x, (1, 2), value=0.25).std().item()

    return step


ALL = (perceptron, convolution, transformer, recurrent, autocast, checkpointed, inference, arithmetic)
