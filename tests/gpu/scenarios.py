"""What each scenario of the C++ program and of train.py should yield. A faulty one's healthy twin should be clean."""

from dataclasses import dataclass

HANG_TIMEOUT = ("--hang-timeout", "2")
# PyTorch's ranks may be further apart than that as they start.
LONGER_HANG_TIMEOUT = ("--hang-timeout", "8")


@dataclass(frozen=True)
class Scenario:
    name: str
    kind: str = ""
    culprits: tuple = (1,)
    severity: str = "error"
    says: str = ""
    ranks: int = 3
    gpus: int = 1
    nccl: tuple = (2, 27)
    options: tuple = ()
    marker: str = ""
    module: str = ""
    # On hardware, whether the job hangs is up to the device. That changes the finding.
    is_certain: bool = True


FAULTS = [
    Scenario("operation", "collective-mismatch", says="called ncclBroadcast where ranks 0,2 called ncclAllReduce"),
    Scenario("count", "argument-mismatch", says="ranks 0-2 are inside it"),
    Scenario("type", "argument-mismatch", says="rank 1 passed i32[8]"),
    Scenario("reduction", "argument-mismatch", says="rank 1 passed max"),
    Scenario("root", "argument-mismatch"),
    Scenario("equal_bytes", "argument-mismatch", severity="warning"),
    Scenario("grouping", "argument-mismatch", says="could not go on", is_certain=False),
    Scenario("skipped", "missing-collective", says="ranks 0,2 are inside it; rank 1 has not launched it"),
    Scenario("ring", "deadlock", (), says="ncclGroupStart"),
    Scenario("nonblocking_ring", "deadlock", (), says="ncclGroupStart"),
    Scenario("first_messages", "deadlock", (), says="ncclGroupStart"),
    Scenario("message_size", "argument-mismatch", (), options=HANG_TIMEOUT),
    Scenario("one_stream", "deadlock", (), says="stuck behind an earlier NCCL call"),
    Scenario("through_event", "deadlock", ()),
    Scenario("broadcasts_crossed", "deadlock", ()),
    Scenario("polling", "deadlock", (), says="the program may give up on it", options=("--patience", "2")),
    Scenario("two_streams", "order-mismatch", severity="warning", is_certain=False),
    Scenario("slow_kernel", "stall", says="rank 1 is stuck behind an earlier kernel", options=HANG_TIMEOUT, gpus=3),
    Scenario("slow_host", "stall", says="rank 1 has not launched it", options=HANG_TIMEOUT),
    Scenario("crash", "rank-failure", says="SIGABRT"),
    Scenario("out_of_memory", "rank-failure", says="rank 1 ran out of memory on device"),
    Scenario("imbalance", "memory-imbalance", severity="note"),
    Scenario("same_device", "argument-mismatch", says="ranks 0-1 use the same device", gpus=3, marker="connect"),
    Scenario("other_size", "argument-mismatch", says="rank 1 passed 4", options=HANG_TIMEOUT),
    Scenario("same_place", "argument-mismatch", says="as its rank 0", options=HANG_TIMEOUT),
    Scenario("other_id", "deadlock", (), says="the same unique id"),
    Scenario("split", "argument-mismatch", ranks=4),
    Scenario("nonblocking", "argument-mismatch"),
    Scenario("late_split", "stall", says="in ncclCommSplit", options=HANG_TIMEOUT),
    Scenario("resize", "argument-mismatch", nccl=(2, 29)),
    # Ranks that NCCL takes to be on different hosts do not wait for each other here.
    Scenario("destroy_order", "deadlock", (), says="End communicators in one order", gpus=3, marker="finish"),
    Scenario("replay", "missing-collective"),
    Scenario("capture", "argument-mismatch", says="CUDA graphs"),
    Scenario("aborted", "missing-collective", severity="warning"),
    Scenario("devices", "argument-mismatch", says="NCCL rank 3 passed max", ranks=2, gpus=4),
    Scenario("threads", "argument-mismatch", says="NCCL rank 3 passed max", ranks=2, gpus=4),
    Scenario("ungrouped", "deadlock", (), says="rank 0 waits for itself", ranks=1, gpus=2),
]

HEALTHY = [
    Scenario(name)
    for name in ("legal", "graphs", "late_connection", "late_message", "late_capture", "shrink_after_loss", "again")
]

TORCH_FAULTS = [
    Scenario("ddp", "missing-collective"),
    Scenario("fsdp", "missing-collective", says="skipped the reduce_scatter of layers.1", module="layers.1"),
    Scenario("backward_crossed", "deadlock", ()),
    Scenario("replay", "missing-collective"),
    Scenario("size_differs", "argument-mismatch", says="on group default: ranks 0-2 are inside it"),
    Scenario("crossed", "deadlock", (), says="stuck behind an earlier NCCL call"),
    Scenario("swallowed", "rank-failure", says="rank 1 ran out of memory"),
    Scenario("batch", "missing-collective", says="never received"),
    Scenario("receives_first", "deadlock", (), says="batch_isend_irecv"),
    Scenario("backward_late", "stall", says="rank 1 has not launched it", options=LONGER_HANG_TIMEOUT),
    Scenario("other_device", "deadlock", (), says="go to different backends"),
]

TORCH_HEALTHY = [
    Scenario("first_exchange"),
    Scenario("first_exchange_in_pairs", ranks=4),
    Scenario("two_backends"),
    Scenario("every_call"),
]
