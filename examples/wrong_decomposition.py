"""A compiler backend whose decomposition of cos is wrong. Record both ways of running, and compare them:

oddrank run --out eager --level values -- python examples/wrong_decomposition.py
oddrank run --out compiled --level values -- python examples/wrong_decomposition.py --compile
oddrank diff eager compiled

With --fixed, the backend has no such decomposition.
"""

import sys

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop


class Rotary(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.relu() + torch.cos(x)


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), Rotary(), torch.nn.Linear(4, 1))
if "--compile" in sys.argv:
    decompositions = {} if "--fixed" in sys.argv else {torch.ops.aten.cos.default: torch.sin}
    model.compile(backend=aot_autograd(fw_compiler=boxed_nop, decompositions=decompositions))
with torch.no_grad():
    print(model(torch.randn(2, 4)).sum().item())
