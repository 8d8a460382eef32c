"""The shipped NCCL hooks and CUPTI client, on the stand-ins."""

from collections import Counter

import pytest
from harness import INCONCLUSIVE, marked_lines, mpirun
from scenarios import FAULTS, HEALTHY
from standins import BUILT, SHARED, SOURCES, STATIC, needs_standins

pytestmark = needs_standins

BY_NAME = {scenario.name: scenario for scenario in FAULTS}
NO_PLUGIN = {"NCCL_PROFILER_PLUGIN": "none"}
MIB = 1 << 20


def expect(oddrank, scenario, program=SHARED, options=(), env=None):
    run = oddrank.run(mpirun(scenario.ranks, program, scenario.name), (*scenario.options, *options), env)
    source = SOURCES / ("job.h" if scenario.marker else "program.cpp")
    lines = marked_lines(source, rf"// .*\b{scenario.marker or scenario.name}")
    run.expect_finding(scenario.kind, list(scenario.culprits), lines, scenario.severity)
    return run


def notes(run):
    return " ".join(run.report["coverage"]["notes"])


@pytest.mark.parametrize("name", BY_NAME)
def test_a_fault_is_found_and_its_twin_is_clean(oddrank, name):
    scenario = BY_NAME[name]
    assert scenario.says in expect(oddrank, scenario).stderr
    twin = oddrank.run(mpirun(scenario.ranks, SHARED, name, "healthy"))
    twin.expect_clean()
    assert notes(twin) == ""


@pytest.mark.parametrize("name", HEALTHY)
def test_a_correct_program_is_clean(oddrank, name):
    oddrank.run(mpirun(3, SHARED, name)).expect_clean()


@pytest.mark.parametrize("name", ["skipped", "ring", "slow_kernel", "replay"])
def test_events_stand_in_for_the_plugin(oddrank, name):
    assert BY_NAME[name].says in expect(oddrank, BY_NAME[name], env=NO_PLUGIN).stderr


@pytest.mark.parametrize("name", ["replay", "legal", "devices"])
def test_events_do_no_harm(oddrank, name):
    run = oddrank.run(mpirun(2, SHARED, name, "healthy"), env=NO_PLUGIN)
    run.expect_clean()
    assert {event["watch"] for event in oddrank.events(run, 0) if event["event"] == "launched"} >= {"events"}


@pytest.mark.parametrize("name", ["through_event", "replay"])
def test_cupti_sees_the_waits_of_a_static_runtime(oddrank, name):
    expect(oddrank, BY_NAME[name], STATIC)


def test_with_no_plugin_no_runtime_and_no_cupti_calls_are_still_matched(oddrank):
    run = expect(oddrank, BY_NAME["reduction"], STATIC, ["--level", "comm"], NO_PLUGIN)
    assert notes(run) == "device progress was not observed"
    assert run.report["devices"] == []


def test_opposite_launch_orders_are_an_error_once_they_hang(oddrank):
    run = oddrank.run(mpirun(3, SHARED, "two_streams"), env={"STANDIN_ONE_KERNEL": "1"})
    run.expect_finding("deadlock", [])


def test_a_shared_device_is_a_warning_if_nccl_allows_it(oddrank):
    run = oddrank.run(mpirun(3, SHARED, "same_device"), env={"STANDIN_ALLOW_SHARING": "1"})
    run.expect_finding("argument-mismatch", [1], severity="warning")
    oddrank.run(mpirun(3, SHARED, "legal"), env={"STANDIN_DEVICES": "1"}).expect_clean()


@pytest.mark.parametrize("by_name", [True, False])
def test_a_users_own_plugin_stays_in_place(oddrank, by_name):
    folder = BUILT / "plugin"
    env = {"NCCL_PROFILER_PLUGIN": str(folder / "libnccl-profiler.so")} if by_name else {"LD_LIBRARY_PATH": str(folder)}
    run = expect(oddrank, BY_NAME["reduction"], env=env)
    assert run.stdout.count("the user's plugin is loaded") == 3


def test_a_plugin_in_nccls_configuration_is_not_overridden(oddrank, tmp_path):
    (tmp_path / ".nccl.conf").write_text("NCCL_PROFILER_PLUGIN=mine\n")
    run = oddrank.run(["sh", "-c", "echo ${NCCL_PROFILER_PLUGIN-unset}"], env={"HOME": str(tmp_path)})
    assert run.stdout == "unset\n"


@pytest.mark.parametrize(("name", "ranks"), [("reduction", 3), ("devices", 2)])
def test_with_no_launcher_the_first_communicator_numbers_the_ranks(oddrank, name, ranks):
    script = f'for r in $(seq 0 {ranks - 1}); do TEST_RANK=$r TEST_SIZE={ranks} "$0" "$@" & done; wait'
    oddrank.run(["sh", "-c", script, SHARED, name]).expect_finding("argument-mismatch", [1 if ranks == 3 else 2])
    oddrank.run(["sh", "-c", script, SHARED, name, "healthy"]).expect_clean()


def test_a_member_without_a_log_makes_the_run_inconclusive(oddrank):
    script = 'TEST_RANK=1 LD_PRELOAD= NCCL_PROFILER_PLUGIN=none CUDA_INJECTION64_PATH= "$0" legal & "$0" legal; wait'
    run = oddrank.run(["sh", "-c", script, SHARED], env={"TEST_SIZE": "2"})
    assert (run.status, run.report["findings"]) == (INCONCLUSIVE, [])
    assert "1 of the 2 members of nccl-" in notes(run)


def test_a_later_analysis_agrees(oddrank):
    run = expect(oddrank, BY_NAME["one_stream"])
    assert oddrank("analyze", run.out, "--format", "json").stdout == (run.out / "report.json").read_text()


def test_show_names_peers_by_world_rank_and_links_kernels_to_calls(oddrank):
    events = oddrank.events(oddrank.run(mpirun(4, SHARED, "split", "healthy")), 1)
    call = [event for event in events if event.get("function") == "ncclAllReduce"][-1]
    assert call["members"] == "1-3"
    assert Counter(event["event"] for event in events if event.get("id") == call["id"]) == Counter(
        ["call", "launched", "started", "completed"]
    )
    (kernel,) = (event for event in events if event.get("cause") == call["id"])
    assert kernel["name"].startswith("ncclDevKernel_Generic")


def test_kernels_and_memory_are_recorded(oddrank):
    run = oddrank.run(mpirun(2, SHARED, "memory"))
    events = oddrank.events(run, 1)
    (kernel,) = (event for event in events if event.get("name") == "spin(unsigned long)")
    assert (kernel["grid"], kernel["block"], kernel["device"]) == ([3, 2, 1], [32, 1, 1], 1)
    assert kernel["nanoseconds"] >= 20_000_000
    assert [event["bytes"] for event in events if event["event"] == "copy"] == [MIB]
    sizes = [1, 2, 4, 8, 16, 32]
    assert [event["bytes"] // MIB for event in events if event["event"] == "allocate"] == sizes
    assert [event["bytes"] // MIB for event in events if event["event"] == "free"] == sizes

    device = run.report["devices"][1]
    memory = device["memory"]["driver"]
    assert (device["rank"], device["device"], device["kernels"][0]["runs"]) == (1, 1, 1)
    # The buffer was allocated before the process became a rank.
    assert (memory["bytes"], memory["peak_bytes"]) == (128 * MIB, (128 + sum(sizes)) * MIB)
    assert {memory["live_at_peak"][1]["line"]} == marked_lines(SOURCES / "program.cpp", "// memory")
    assert "the most memory was 191.0 MiB" in run.stderr


def test_kernels_of_a_graph_are_listed(oddrank):
    events = oddrank.events(oddrank.run(mpirun(2, SHARED, "replay", "healthy")), 0)
    assert Counter(event["event"] for event in events if event.get("in_graph") or event["event"] == "graph") == {
        "graph": 3,
        "kernel": 6,
    }


@pytest.mark.parametrize(
    ("name", "env", "reason"),
    [
        ("profiler", {}, "after a profiler in the job"),
        ("legal", {"STANDIN_CUPTI_TAKEN": "1"}, "Nsight"),
        ("legal", {"STANDIN_CUPTI_VERSION": "990000"}, "the CUPTI of CUDA 99"),
        ("legal", {"CUDA_INJECTION64_PATH": "/no/such/tool.so"}, "names another tool"),
    ],
)
def test_the_report_says_why_kernels_were_not_recorded(oddrank, name, env, reason):
    run = oddrank.run(mpirun(2, SHARED, name), env=env)
    run.expect_clean()
    assert reason in notes(run)
