"""Runs real jobs under the installed oddrank."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent
PROGRAMS = TESTS / "programs"
LIMIT_S = int(os.environ.get("TEST_LIMIT_S", "120"))
FAULT, INCONCLUSIVE, USAGE = 3, 4, 2
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "UCX_TLS": "self,sm",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


class StragglerNote(UserWarning):
    pass


def findings_in(report):
    """On a busy machine a rank may really keep its peers waiting. Such a note fails no test, and pytest lists it."""
    for finding in report["findings"]:
        if finding["kind"] == "straggler":
            warnings.warn(finding["message"], StragglerNote, stacklevel=1)
    return [finding for finding in report["findings"] if finding["kind"] != "straggler"]


def torchrun(ranks, *words):
    return ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", ranks, *words]


def mpirun(ranks, *words, library="openmpi"):
    if library == "mpich":
        return ["mpirun.mpich", "-hosts", "127.0.0.1", "-n", ranks, *words]
    return ["mpirun.openmpi", "--oversubscribe", "-n", ranks, *words]


def marked_lines(source, marker, may_lack=False):
    lines = source.read_text().splitlines()
    found = {number for number, line in enumerate(lines, 1) if re.search(rf"{marker}\b", line)}
    assert found or may_lack, f"{source} has no line marked {marker}"
    return found


def scenarios(program, *names):
    """A job that runs these scenarios of a program that uses spawner.py, each as a launch of its own."""
    return [sys.executable, PROGRAMS / program, *names]


def text_of(finding):
    return "\n".join([finding["message"], *finding["details"], finding["hint"]])


def lines_of(finding):
    return {place["line"] for place in finding["locations"]}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + LIMIT_S
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@dataclass
class Run:
    process: subprocess.Popen
    folder: Path

    @property
    def out(self):
        return self.folder / "out"

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @property
    def findings(self):
        return findings_in(self.report)

    @property
    def launches(self):
        return len(self.report["job"]["launches"])

    @property
    def logs(self):
        return sorted((self.out / "logs").glob("*.oddlog"))

    @property
    def rank_pids(self):
        return [int(log.name.split(".")[2]) for log in self.logs]

    @property
    def status(self):
        return self.process.returncode

    def finish(self):
        try:
            self.process.wait(LIMIT_S)
        finally:
            self.abandon()
        return self

    def abandon(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            self.process.wait(30)

    def expect_clean(self):
        assert (self.status, self.report["verdict"], self.findings) == (0, "clean", []), self.stderr

    def expect_finding(self, kind, culprits, lines=None, severity="error"):
        """Check that this is the only finding, and that one of its places is on one of the lines."""
        findings = self.findings
        assert [(f["kind"], f["severity"], f["culprit_ranks"]) for f in findings] == [(kind, severity, culprits)], (
            self.stderr
        )
        assert severity != "error" or self.status == FAULT
        assert lines is None or lines & {place["line"] for place in findings[0]["locations"]}, self.stderr
        return findings[0]


class Oddrank:
    def __init__(self, folder):
        self.folder = folder
        self.command = "oddrank"
        self.runs = []

    def __call__(self, *words, **keywords):
        return subprocess.run(
            [self.command, *map(str, words)],
            cwd=self.folder,
            env={**ENVIRONMENT, **os.environ},
            capture_output=True,
            text=True,
            timeout=LIMIT_S,
            **keywords,
        )

    def start(self, job, options=(), env=None, out="out"):
        folder = self.folder / f"run{len(self.runs)}"
        folder.mkdir()
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                [str(word) for word in (self.command, "run", "--out", out, *options, "--", *job)],
                cwd=folder,
                env={**ENVIRONMENT, **os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                # A shell ignores SIGINT for what it runs in the background, and the tests would inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.runs.append(Run(process, folder))
        return self.runs[-1]

    def run(self, job, options=(), env=None):
        return self.start(job, options, env).finish()

    def events(self, run, rank):
        listing = self("show", run.out, "--rank", rank, "--format", "jsonl")
        assert listing.returncode == 0, listing.stderr
        return [json.loads(line) for line in listing.stdout.splitlines()]
