"""Plans programs that are correct by construction, and plants faults in them.

A plan is one list of steps for all ranks, and each rank takes the steps that name it. Both ends of a message, and all
members of a collective, begin it at the same place in the list. So a wait depends only on earlier places, and no cycle
can form, even if the library buffers nothing.
"""

import random
from dataclasses import dataclass, field

SIZE = 4
EVERYONE = tuple(range(SIZE))
# The members of each communicator or group, as seen by a rank. The last two are kept for threads and for faults.
GROUPS = (
    lambda rank: EVERYONE,
    lambda rank: EVERYONE,
    lambda rank: EVERYONE[rank % 2 :: 2],
    lambda rank: EVERYONE,
    lambda rank: EVERYONE,
)
FOR_THREADS, FOR_FAULTS = 3, 4
FAULTS = ("skip", "operation", "datatype", "lost_send", "extra_send", "cycle")
# The larger is beyond what the libraries buffer.
COUNTS = (1, 1, 20_000)
STEPS = 24


@dataclass(frozen=True)
class Dialect:
    """What a library offers. A name that begins with `i` leaves a request, which a completion ends later."""

    sends: tuple
    receives: tuple
    collectives: tuple
    completions: tuple
    sources: tuple
    helpers: tuple
    extras: tuple = ()


@dataclass
class Step:
    ranks: tuple
    what: str
    values: dict = field(default_factory=dict)
    is_fault: bool = False


class _Planner:
    def __init__(self, seed, dialect):
        self.random = random.Random(seed)
        self.dialect = dialect
        self.steps = []
        self.requests = {rank: [] for rank in EVERYONE}

    def add(self, ranks, what, is_fault=False, **values):
        """Each step has a slot of its own, which is its tag, its buffer and its request."""
        values.setdefault("tag", len(self.steps))
        if what.startswith("i"):
            for rank in ranks:
                self.requests[rank].append(len(self.steps))
        self.steps.append(Step(tuple(ranks), what, {"slot": len(self.steps), "count": 1, **values}, is_fault))

    def choose_pair(self, group):
        sender = self.random.choice(EVERYONE)
        members = GROUPS[group](sender)
        receiver = self.random.choice([rank for rank in members if rank != sender])
        return sender, receiver, members

    def message(self):
        group, choose = self.random.randrange(FOR_THREADS), self.random.choice
        sender, receiver, members = self.choose_pair(group)
        common = {"group": group, "count": choose(COUNTS), "tag": len(self.steps)}
        send, source = choose(self.dialect.sends), choose(self.dialect.sources)
        # A ready send needs its receive to be posted, which an empty message confirms.
        receive = "irecv" if send == "rsend" else choose(self.dialect.receives)
        self.add([receiver], receive, peer=sender, index=members.index(sender), source=source, **common)
        if send == "rsend":
            signal = {**common, "count": 0, "tag": len(self.steps)}
            self.add([receiver], "send", peer=sender, index=members.index(sender), **signal)
            self.add([sender], "recv", peer=receiver, index=members.index(receiver), source="exact", **signal)
        self.add([sender], send, peer=receiver, index=members.index(receiver), **common)

    def collective(self):
        group = self.random.randrange(FOR_THREADS)
        members = GROUPS[group](self.random.choice(EVERYONE))
        root = self.random.randrange(len(members))
        what, count = self.random.choice(self.dialect.collectives), self.random.choice(COUNTS)
        self.add(members, what, group=group, index=root, peer=members[root], count=count)

    def completion(self, rank=None):
        """Ends some of a rank's requests or, if the rank is given, all of them."""
        open_requests = self.requests[self.random.choice(EVERYONE) if rank is None else rank]
        if not open_requests:
            return
        owner = next(number for number in EVERYONE if self.requests[number] is open_requests)
        how_many = self.random.randint(1, len(open_requests)) if rank is None else len(open_requests)
        slots = self.random.sample(open_requests, how_many)
        self.requests[owner] = [slot for slot in open_requests if slot not in slots]
        self.add([owner], self.random.choice(self.dialect.completions), slots=slots)

    def extra(self):
        group = self.random.randrange(FOR_THREADS)
        members = GROUPS[group](self.random.choice(EVERYONE))
        self.add(members, self.random.choice(self.dialect.extras), group=group, count=self.random.choice(COUNTS))

    def helper(self):
        """Two ranks wait for each other, and another thread of one of them ends the wait."""
        sender, receiver, _ = self.choose_pair(FOR_THREADS)
        tag = len(self.steps)
        common = {"group": FOR_THREADS, "source": "exact"}
        self.add([sender], self.random.choice(self.dialect.helpers), peer=receiver, index=receiver, **common)
        self.add([receiver], "recv", peer=sender, index=sender, tag=tag, **common)
        self.add([receiver], "send", peer=sender, index=sender, tag=tag + 1, **common)
        self.add([sender], "recv", peer=receiver, index=receiver, tag=tag + 1, **common)

    def sleep(self):
        self.add([self.random.choice(EVERYONE)], "sleep")

    def plant(self, fault):
        odd, other, _ = self.choose_pair(FOR_FAULTS)
        common = {"group": FOR_FAULTS, "source": "exact", "is_fault": True, "tag": 0}
        if fault in ("skip", "operation", "datatype"):
            self.add([rank for rank in EVERYONE if rank != odd], "all_reduce", **common)
            if fault != "skip":
                self.add([odd], f"all_reduce_with_other_{fault}", **common)
            return
        self.add([other], "send" if fault == "extra_send" else "recv", peer=odd, index=odd, **common)
        if fault == "cycle":
            self.add([odd], "recv", peer=other, index=other, **common)
            self.add([odd], "send", peer=other, index=other, **common)
            self.add([other], "send", peer=odd, index=odd, **common)


def plan(seed, dialect, has_threads=False, fault=None):
    planner = _Planner(seed, dialect)
    usual = [planner.message] * 4 + [planner.collective] * 2 + [planner.completion] * 2
    actions = planner.random.choices(usual + [planner.extra] * bool(dialect.extras), k=STEPS)
    special = planner.helper if has_threads and planner.random.random() < 0.5 else planner.sleep
    actions.insert(planner.random.randrange(STEPS), special)
    if fault:
        actions.insert(planner.random.randrange(STEPS), lambda: planner.plant(fault))
    for action in actions:
        action()
    for rank in EVERYONE:
        planner.completion(rank)
    return planner.steps


def fault_of(seed):
    return FAULTS[seed % len(FAULTS)]
