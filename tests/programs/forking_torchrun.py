"""Usage: forking_torchrun.py RANKS SCRIPT ARGUMENT... Has torchrun fork its ranks.

Importing PyTorch is most of what a small job costs, and this way it is done once.
"""

import importlib
import os
import re
import signal
import sys
from pathlib import Path
from unittest import mock

from torch.distributed import run

ranks, script, *arguments = sys.argv[1:]
source = Path(script).read_text()
for module in re.findall(r"^(?:from|import) (torch[\w.]*)", source, re.MULTILINE):
    importlib.import_module(module)
if re.search(r"optim|compile|Parallel|fsdp|DTensor", source):
    importlib.import_module("torch._dynamo")
# A rank that is started afresh does not have the agent's handler, which raises an exception.
os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
# The agent would look for GPUs, after which a forked child cannot use them.
for question in ("torch.accelerator.is_available", "torch.cuda.is_available"):
    no_gpu = mock.patch(question, return_value=False)
    no_gpu.start()
    os.register_at_fork(after_in_child=no_gpu.stop)
# The thread of a TCP store in the agent could hold one of the C library's locks while a rank is forked.
os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"store{os.getpid()}", "--rdzv-conf", "store_type=file"]
launch = [*meeting, "--local-addr", "127.0.0.1", "--nproc-per-node", ranks, "--start-method", "fork"]
run.main([*launch, "--run-path", script, *arguments])
