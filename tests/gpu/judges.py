"""Says what is wrong with a run on a GPU. Each judge returns its complaints, and looks for proof that what it checks
was recorded: a run in which nothing was must fail them all.
"""

import re
from dataclasses import dataclass, field

MIB = 1 << 20


@dataclass
class Recording:
    report: dict
    output: str
    events: list = field(default_factory=list)  # of rank 0

    @property
    def findings(self):
        """Ranks that share a GPU take turns, so any may be a straggler."""
        return [finding for finding in self.report["findings"] if finding["kind"] != "straggler"]

    @property
    def notes(self):
        return " ".join(self.report["coverage"]["notes"])

    def of_kind(self, kind):
        return [event for event in self.events if event["event"] == kind]


def unless(condition, complaint):
    return [] if condition else [complaint]


def ends_clean(run):
    ending = (run.report["verdict"], run.report["job"]["exit_status"], [finding["message"] for finding in run.findings])
    return unless(ending == ("clean", 0, []), f"it is not clean: {ending}")


def follows_the_device(run):
    watched = {event["id"] for event in run.of_kind("launched") if event["watch"] == "events"}
    completed = {event["id"] for event in run.of_kind("completed")}
    return unless(
        watched & completed and "was not observed" not in run.notes, "CUDA events did not follow every launch"
    )


def times_kernels(run):
    timed = [kernel for kernel in run.of_kind("kernel") if kernel.get("nanoseconds")]
    return unless(timed, f"no kernel was timed: {run.notes}")


def healthy(run):
    return ends_clean(run) + follows_the_device(run) + times_kernels(run)


def faulty(scenario):
    def judge(run):
        found = [(finding["kind"], finding["severity"], tuple(finding["culprit_ranks"])) for finding in run.findings]
        if not scenario.is_certain:
            return unless(found, "nothing was found")
        return (
            unless(found == [(scenario.kind, scenario.severity, scenario.culprits)], f"it found {found}")
            or unless(scenario.says in run.output, f"the report does not say '{scenario.says}'")
            or unless(not scenario.module or run.findings[0]["module"] == scenario.module, "it names another module")
        )

    return judge


def memory(run):
    sizes = [MIB << shift for shift in range(6)]
    complaints = healthy(run)
    for kind in ("allocate", "free"):
        seen = {event["bytes"] for event in run.of_kind(kind)}
        complaints += [f"no {kind} of {size // MIB} MiB was recorded" for size in sizes if size not in seen]
    spins = [kernel.get("nanoseconds", 0) for kernel in run.of_kind("kernel") if kernel["name"].startswith("spin")]
    return complaints + unless(spins and spins[-1] >= 19_000_000, f"a kernel of 20 ms took {spins} ns")


def beside_profiler(run):
    launches = unless(run.of_kind("kernel"), "no kernel was recorded before the profiler began")
    has_yielded = unless("took CUPTI" in run.notes, "the report does not say that a profiler took CUPTI")
    return ends_clean(run) + follows_the_device(run) + launches + has_yielded


def beside_torch_profiler(run):
    counts = re.findall(r"kernels that the profiler saw: (\d+)", run.output)
    return beside_profiler(run) + unless(counts and "0" not in counts, "torch.profiler saw no kernel")


def copied_fingerprints(events):
    """The hashes of each tensor that train.py's `values` copies, on the CPU and on the device."""
    operators = [event for event in events if event["event"] == "op"]
    hashes = [[fingerprint["hash"] for fingerprint in event.get("fingerprints", ())] for event in operators]
    is_copy = [event["name"] == "aten::_to_copy" and "device=cuda" in event["arguments"] for event in operators]
    return [(hashes[index - 1], hashes[index]) for index in range(len(operators)) if is_copy[index]]


def fingerprints(run):
    pairs = copied_fingerprints(run.events)
    are_equal = len(pairs) == 5 and all(on_cpu and on_cpu == on_device for on_cpu, on_device in pairs)
    return ends_clean(run) + unless(are_equal, f"the hashes on the CPU and on the device are {pairs}. {run.notes}")


def figures_in(output):
    found = re.search(r"^figures: (.+)$", output, re.MULTILINE)
    return [float(word) for word in found[1].split()] if found else []


def timed(level):
    """A time counts only if the level recorded what it should."""
    evidence = "call" if level == "comm" else "kernel"

    def judge(run):
        complaints = unless(figures_in(run.output), "the job printed no time")
        if level == "plain":
            return complaints
        has_values = level != "values" or "values of" not in run.notes
        return (
            complaints
            + ends_clean(run)
            + unless(run.of_kind(evidence) and has_values, f"too little was recorded. {run.notes}")
        )

    return judge
