"""Jobs over several hosts, whose clocks are more than a day apart and whose logs are in private folders."""

import json
import re
import shlex
import shutil
import signal
import subprocess

import pytest
from harness import FAULT, INCONCLUSIVE, PROGRAMS, USAGE, lines_of, marked_lines, mpirun, wait_until
from hosts import Hosts, can_make_hosts

pytestmark = pytest.mark.skipif(not can_make_hosts(), reason="namespaces need root and iproute2")
FAULTS, PACED_C, PACED_PY = PROGRAMS / "faults.c", PROGRAMS / "paced.c", PROGRAMS / "paced.py"
QUICK = ["--node-timeout", 2, "--hang-timeout", 4]


@pytest.fixture
def hosts(tmp_path):
    made = Hosts(tmp_path, 3)
    yield made
    made.close()


def over_hosts(*words, library="openmpi", spread="node0:1,node1:2"):
    return [f"mpirun.{library}", "-hosts" if library == "mpich" else "-H", spread, "-n", 3, *words]


def watched(*job, options=()):
    return ["oddrank", "run", "--out", "out", *options, "--", *job]


def start_paced_mpi(hosts, compiled, options=(), **keywords):
    run = hosts.start(0, watched(*over_hosts(compiled(PACED_C), hosts.folder), options=options), **keywords)
    await_steps(run)
    return run


def start_torchrun(hosts, options=(), launch=(), **keywords):
    """Returns when the ranks are at work. The first run is that of rank 0's node."""
    runs = []
    for number in (1, 0):
        # In a shared folder, the aggregator then begins as the other node's guest.
        wait_until(lambda: not runs or not keywords.get("is_shared") or (runs[0].out / "job.json").exists())
        meeting = launch or ["--node-rank", number, "--master-addr", "node0", "--master-port", 29500]
        job = ["torchrun", "--nnodes", 2, "--nproc-per-node", 1, *meeting, PACED_PY, hosts.folder]
        runs.append(hosts.start(number, watched(*job, options=["--level", "comm", *options]), **keywords))
    wait_until(lambda: any("step 30" in run.stdout or run.process.poll() is not None for run in runs))
    return sorted(runs, key=lambda run: "step" not in run.stdout)


def await_steps(run, count=4):
    before = run.stdout.count("step")
    wait_until(lambda: run.stdout.count("step") >= before + count or run.process.poll() is not None)
    assert run.process.poll() is None, run.stderr


def processes_on(hosts, number):
    """By their ids on that host."""
    found = {}
    for entry in hosts.seen_from(number, "/proc").glob("[0-9]*"):
        try:
            found[int(entry.name)] = (entry / "cmdline").read_text().split("\0")
        except OSError:
            continue
    return found


def collectors_on(hosts, number):
    return [pid for pid, words in processes_on(hosts, number).items() if words[1:2] == ["collect"]]


def packed_ranks(run):
    return sorted(int(log.name.split(".")[0].removeprefix("rank-")) for log in (run.out / "logs").glob("*.oddlog.zst"))


def findings_of(result):
    return json.loads(result.stdout)["findings"]


@pytest.mark.parametrize(("library", "extra"), [("openmpi", []), ("openmpi", ["-x", "HOME"]), ("mpich", [])])
def test_mpirun_with_a_mismatch_across_hosts(library, extra, hosts, compiled):
    run = hosts.run(
        0, watched(*over_hosts(*extra, compiled(FAULTS, library=library), "other_collective", library=library))
    )
    run.expect_finding("collective-mismatch", [2], marked_lines(FAULTS, "@other_collective"))
    assert packed_ranks(run) == [0, 1, 2]
    assert findings_of(hosts.run(0, ["oddrank", "analyze", "out", "--format", "json"])) == run.report["findings"]
    wait_until(lambda: list(processes_on(hosts, 1)) == [1])
    assert list(hosts.seen_from(1, hosts.private).glob("oddrank-*")) == []


def test_a_healthy_job_with_no_rank_beside_mpirun(hosts, compiled):
    job = over_hosts("-wdir", "/", compiled(FAULTS), "other_collective", "--fixed", spread="node1:1,node2:2")
    run = hosts.run(0, watched(*job))
    run.expect_clean()
    assert "rank 2" in hosts.run(0, ["oddrank", "show", "out", "--rank", 2]).stdout


def test_a_script_that_hides_mpirun_and_a_rank_that_crashes_elsewhere(hosts, compiled):
    job = " ".join(map(str, over_hosts(compiled(FAULTS), "crash")))
    hosts.run(0, watched("sh", "-c", job)).expect_finding("rank-failure", [1], marked_lines(FAULTS, "@crash"))


def test_status_strangers_and_a_mismatch_that_is_later_overwritten(hosts, compiled):
    run = start_paced_mpi(hosts, compiled, ["--port", 29400, "--log-limit", 1])
    (collector,) = collectors_on(hosts, 1)
    variables = hosts.seen_from(1, f"/proc/{collector}/environ").read_text()
    secret = re.search(r"ODDRANK_TICKET=(\w+)", variables)[1]
    assert not any(
        secret in word for number in range(2) for words in processes_on(hosts, number).values() for word in words
    )

    knock = "import socket; s = socket.create_connection(('node0', 29400)); s.send(b'GET / HTTP/1.0'); print(s.recv(9))"
    assert hosts.run(2, ["python3", "-c", knock]).stdout == "b''\n"

    (hosts.folder / "pause").touch()

    def is_paused():
        waits = json.loads(hosts.run(0, ["oddrank", "status", "out", "--format", "json"]).stdout)["waits"]
        return [(wait["ranks"], wait["for_ranks"]) for wait in waits if wait["seconds"] > 0.2] == [([0, 1], [2])]

    wait_until(is_paused)
    status = hosts.run(0, ["oddrank", "status", "out"]).stdout
    assert status.startswith("running: 3 ranks on 2 nodes")
    assert re.search(rf"rank 2 +is busy .*paced.c:{min(marked_lines(PACED_C, '@pauses'))}", status), status
    assert "ranks 0-1 wait for rank 2" in status

    (hosts.folder / "differ").touch()
    (hosts.folder / "pause").unlink()
    wait_until(lambda: "argument-mismatch" in run.stderr)
    (hosts.folder / "flood").touch()
    await_steps(run, 5)
    (hosts.folder / "end").touch()
    run.finish().expect_finding("argument-mismatch", [2], marked_lines(PACED_C, "@reduces"))
    assert "1 connection without the job's secret was refused" in run.stderr
    later = hosts.run(0, ["oddrank", "analyze", "out", "--format", "json"])
    assert (findings_of(later), "overwritten" in later.stdout) == (run.report["findings"], True)
    assert not any(secret.encode() in file.read_bytes() for file in run.out.rglob("*") if file.is_file())


@pytest.mark.parametrize("fault", ["mistyped", "unreceived", "none"])
def test_every_message_of_a_long_run_is_compared_across_hosts(fault, hosts, compiled):
    source, steps = PROGRAMS / "long_run.c", 20_000
    words = [compiled(source), steps, -1 if fault == "none" else 3, fault]
    job = ["mpirun.openmpi", "-H", "node0:1,node1:1", "-n", 2, *words]
    run = hosts.run(0, watched(*job, options=["--log-limit", 1, "--stream", hosts.folder / "findings.jsonl"]))
    streamed = [json.loads(line) for line in (hosts.folder / "findings.jsonl").read_text().splitlines()]
    if fault == "none":
        run.expect_clean()
        assert (run.report["coverage"]["complete"], run.report["coverage"]["messages"]) == (True, 2 * steps)
    else:
        assert (run.status, len(run.findings)) == (FAULT, 1), run.stderr
        assert lines_of(run.findings[0]) & marked_lines(source, "@send")
        assert run.findings[0]["message"] in [finding["message"] for finding in streamed]


def test_mpirun_with_a_killed_host(hosts, compiled):
    run = start_paced_mpi(hosts, compiled, QUICK)
    hosts.kill(1)
    finding = run.finish().expect_finding("rank-failure", [1, 2])
    assert finding["message"] == "node node1 (ranks 1-2) was lost"


def test_mpirun_with_a_partition_that_lasts(hosts, compiled):
    run = start_paced_mpi(hosts, compiled, QUICK)
    hosts.cut_off(1)
    finding = run.finish().expect_finding("rank-failure", [1, 2])
    assert "network partition" in finding["details"][0]


def test_mpirun_with_a_partition_that_heals(hosts, compiled):
    run = start_paced_mpi(hosts, compiled, ["--node-timeout", 1])
    hosts.cut_off(1)
    wait_until(lambda: "lost contact with node node1 (ranks 1-2)" in run.stderr)
    hosts.reconnect(1)
    wait_until(lambda: "node node1 is back" in run.stderr)
    (hosts.folder / "end").touch()
    run.finish().expect_clean()
    assert "nothing was heard from node node1 (ranks 1-2)" in run.report["coverage"]["notes"][0]


def test_a_killed_collector_harms_nothing_and_its_logs_are_read_where_they_lie(hosts, compiled):
    run = start_paced_mpi(hosts, compiled, ["--node-timeout", 1])
    hosts.run(1, ["sh", "-c", f"kill -KILL {collectors_on(hosts, 1)[0]}"])
    await_steps(run)
    (hosts.folder / "end").touch()
    assert (run.finish().status, run.findings, "finished" in run.stdout) == (INCONCLUSIVE, [], True)
    assert "mpirun oddrank analyze" in run.stderr
    later = hosts.run(0, over_hosts("oddrank", "analyze", "out", "--format", "json"))
    assert (later.status, json.loads(later.stdout)["verdict"]) == (0, "clean"), later.stderr


def test_mpirun_with_a_killed_aggregator(hosts, compiled):
    run = start_paced_mpi(hosts, compiled)
    run.process.send_signal(signal.SIGUSR1)
    run.process.wait()
    (hosts.folder / "differ").touch()
    (hosts.folder / "end").touch()
    wait_until(lambda: "finished" in run.stdout and not collectors_on(hosts, 1))
    (finding,) = findings_of(hosts.run(0, over_hosts("oddrank", "analyze", "out", "--format", "json")))
    assert (finding["kind"], finding["culprit_ranks"]) == ("argument-mismatch", [2])


def test_torchrun_with_a_mismatch_across_hosts(hosts):
    first, second = start_torchrun(hosts)
    (hosts.folder / "differ").touch()
    (finding,) = first.finish().findings
    assert marked_lines(PACED_PY, "@differs") | marked_lines(PACED_PY, "@reduces") == {
        place["line"] for place in finding["locations"]
    }
    assert (first.status, second.finish().status, packed_ranks(first)) == (FAULT, FAULT, [0, 1])
    assert "Logs and reports: out on node0" in second.stderr


def test_an_elastic_restart_in_a_shared_folder(hosts):
    launch = ["--max-restarts", 1, "--rdzv-backend", "c10d", "--rdzv-endpoint", "node0:29500", "--rdzv-id", "7"]
    # In a store that outlives the restart, Gloo may find a peer's old address.
    runs = start_torchrun(hosts, launch=launch, is_shared=True, env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1})
    (hosts.folder / "raise").touch()
    wait_until(lambda: sum(run.stdout.count("step 0") for run in runs) == 2 or runs[0].process.poll() is not None)
    (hosts.folder / "end").touch()
    assert [run.finish().stdout.count("finished") for run in runs] == [1, 1], runs[0].stderr + runs[1].stderr
    finding = runs[0].expect_finding("rank-failure", [1], marked_lines(PACED_PY, "@raises"))
    assert (finding["attempt"], runs[0].report["job"]["attempts"], packed_ranks(runs[0])) == (1, 2, [0, 0, 1, 1])
    assert [path.name for path in runs[0].out.iterdir() if path.is_dir()] == ["logs"]


def test_torchrun_with_a_killed_host(hosts):
    first, _ = start_torchrun(hosts, QUICK)
    hosts.kill(1)
    assert first.finish().expect_finding("rank-failure", [1])["message"] == "node node1 (rank 1) was lost"


def test_torchrun_with_a_partition_that_breaks_the_job(hosts):
    first, second = start_torchrun(hosts, ["--node-timeout", 20], env={"TIMEOUT_S": 6})
    hosts.cut_off(1)
    wait_until(lambda: all("Timed out" in run.stderr for run in (first, second)))
    hosts.reconnect(1)
    assert "was cut off by a network partition" in first.finish().expect_finding("rank-failure", [1])["message"]


def test_torchrun_with_a_killed_aggregator(hosts):
    first, second = start_torchrun(hosts, is_shared=True)
    first.process.send_signal(signal.SIGUSR1)
    first.process.wait()
    before = first.stdout.count("step")
    wait_until(lambda: first.stdout.count("step") > before)
    (hosts.folder / "end").touch()
    assert (second.finish().status, "finished" in second.stdout) == (INCONCLUSIVE, True)
    assert "no verdict came from the first node" in second.stderr
    wait_until(lambda: list(processes_on(hosts, 0)) == [1])
    later = hosts.run(0, ["oddrank", "analyze", "out", "--format", "json"], is_shared=True)
    assert (later.status, json.loads(later.stdout)["verdict"]) == (0, "clean"), later.stdout
    # Its record still says that it runs, but it is nobody's fellow node.
    assert hosts.run(2, watched("true"), is_shared=True).status == USAGE


def test_a_job_on_one_node_listens_nowhere(hosts, compiled):
    run = hosts.start(0, watched(*mpirun(2, compiled(PACED_C), hosts.folder)))
    await_steps(run, 1)
    listeners = subprocess.run(
        ["nsenter", f"--net=/proc/{hosts.holders[0].pid}/ns/net", "ss", "-ltnp"], capture_output=True, text=True
    )
    assert ("mpirun" in listeners.stdout, "oddrank" in listeners.stdout) == (True, False)
    assert "2 ranks on 1 node" in hosts.run(0, ["oddrank", "status", "out"]).stdout
    assert hosts.run(0, watched("true")).status == USAGE
    (hosts.folder / "end").touch()
    run.finish().expect_clean()


@pytest.mark.skipif(not shutil.which("slurmd"), reason="needs Debian's slurmd, slurmctld and slurm-client")
def test_srun(hosts, compiled):
    settings = hosts.folder / "slurm.conf"
    settings.write_text(f"""ClusterName=test
SlurmctldHost=node0
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
StateSaveLocation={hosts.private}
SlurmdSpoolDir={hosts.private}
SlurmctldPidFile={hosts.private}/slurmctld.pid
SlurmdPidFile={hosts.private}/slurmd.pid
NodeName=node[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
""")
    env = {"SLURM_CONF": settings}
    for number, daemon in enumerate(("slurmctld", "slurmd", "slurmd")):
        hosts.start(number, [daemon, "-D"], env=env)
    wait_until(lambda: hosts.run(0, ["sinfo", "-ho", "%D %t"], env=env).stdout == "2 idle\n")

    job = ["srun", "--mpi=pmi2", "-N", 2, "-n", 3, compiled(FAULTS, library="mpich"), "other_collective"]
    # What follows srun finds the logs handed in, and no collector left for Slurm to kill.
    script = shlex.join(map(str, [*job, "--fixed"])) + " && ls out/logs"
    run = hosts.run(0, watched("sh", "-c", script, options=["--port", 29400]), env=env, is_shared=True)
    run.expect_clean()
    assert run.stdout.count(".oddlog.zst") == 3

    run = hosts.run(0, watched(*job), env=env)
    run.expect_finding("collective-mismatch", [2], marked_lines(FAULTS, "@other_collective"))
    assert hosts.run(0, ["squeue", "--noheader", "--states=running"], env=env).stdout == ""


@pytest.mark.parametrize("way", ["list", "tune"])
def test_open_mpi_forwards_the_users_variables_beside_oddranks(way, hosts, compiled):
    (hosts.folder / "tuned.conf").write_text("-x FORWARDED=mine\n")
    options = {
        "list": ["--mca", "mca_base_env_list", "FORWARDED=mine"],
        "tune": ["--tune", hosts.folder / "tuned.conf"],
    }
    run = hosts.start(0, watched(*over_hosts(*options[way], compiled(PROGRAMS / "unusual.c"), "shows_variable")))
    run.finish().expect_clean()
    assert run.stdout.split() == ["mine"] * 3
