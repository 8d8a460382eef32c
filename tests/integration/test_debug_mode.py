"""oddrank.DebugMode beside PyTorch's, without the launcher."""

import difflib
import inspect
import io
import threading
from types import SimpleNamespace

import models
import oddrank
import pytest
import torch
from oddrank import DebugMode
from torch.utils._debug_mode import DebugMode as PyTorchs


def logged(mode, build, hashes=None, **options):
    torch.manual_seed(0)
    step = build()
    step()
    with mode(**options) as log:
        if hashes is None:
            step()
        else:
            with mode.log_tensor_hashes(**hashes):
                step()
    return log


def texts(build, hashes=None, **options):
    return [logged(mode, build, hashes, **options).debug_string() for mode in (PyTorchs, DebugMode)]


def test_the_constructor_has_pytorchs_options():
    def defaults(mode):
        return {name: parameter.default for name, parameter in inspect.signature(mode).parameters.items()}

    assert defaults(PyTorchs).items() <= defaults(DebugMode).items()


def test_nearly_all_lines_are_pytorchs():
    equal = total = 0
    for build in models.ALL:
        theirs, ours = (text.splitlines() for text in texts(build, record_nn_module=True))
        equal += sum(block.size for block in difflib.SequenceMatcher(None, theirs, ours, False).get_matching_blocks())
        total += max(len(theirs), len(ours))
    print(f"{equal} of {total} lines")
    assert equal >= 0.95 * total > 900


@pytest.mark.parametrize(
    "options",
    [
        {"record_ids": True, "record_nn_module": True},
        {"record_output": False, "record_profiler_context": False},
        {"record_tensor_attributes": ["requires_grad"], "store_original_args": True},
        {"record_realtensor": False},
        {"hashes": {"hash_inputs": True}},
        {"hashes": {"hash_fn": ["norm", "hash_tensor"]}},
    ],
    ids=str,
)
def test_options_give_pytorchs_text(options):
    theirs, ours = texts(models.perceptron, **options)
    assert ours == theirs


def test_stack_traces_and_torch_functions():
    for options in ({"record_stack_trace": True}, {"record_torchfunction": True}):
        theirs, ours = texts(lambda: lambda: torch.ones(2).relu().sum(), **options)
        assert ours == theirs


def test_dtensors_give_pytorchs_text():
    from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def build():
        x = DTensor.from_local(torch.ones(2, 8), mesh, [Shard(0)])
        return lambda: (x @ x).sum().redistribute(mesh, [Replicate()])

    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (4,))
        theirs, ours = texts(build)
    finally:
        torch.distributed.destroy_process_group()
    assert "redistribute_input" in ours
    ours, theirs = ([line for line in text.splitlines() if "_wrap_tensor" not in line] for text in (ours, theirs))
    assert ours == theirs


def test_hooks_are_rendered_inline_and_outputs_are_kept():
    with DebugMode() as log, DebugMode.record_outputs():
        with DebugMode.dispatch_hooks(log_hook=lambda *call: {"elements": call[-1].numel()}):
            x = torch.ones(3)
        x.mul_(2)
    assert log.debug_string().splitlines()[0].endswith("t: f32[3]  # {'elements': 3}")
    assert [call.record["output"].tolist() for call in log.logs] == [[1, 1, 1], [2, 2, 2]]
    assert log.logs[1].op is torch.ops.aten.mul_.Tensor


def test_hash_mismatches_and_stored_logs(tmp_path):
    one, other = (logged(DebugMode, lambda x=x: lambda: torch.ones(2).abs() * x, {}).logs for x in (1, 2))
    (mismatch,) = DebugMode.check_hash_mismatches(one, other)
    assert (mismatch["call"], mismatch["hash1"], mismatch["hash2"]) == ("aten::mul.Tensor", 2, 4)
    with pytest.raises(ValueError, match="lengths"):
        DebugMode.check_hash_mismatches(one, other[1:])

    DebugMode.save_logs(one, tmp_path / "log.json")
    for mode in (DebugMode, PyTorchs) if hasattr(PyTorchs, "load_logs") else (DebugMode,):
        assert [call.render([]) for call in mode.load_logs(tmp_path / "log.json")] == list(map(repr, one))
    with pytest.raises(ValueError, match="not a log"):
        DebugMode.load_logs(io.StringIO("[]"))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_an_annotation_keeps_its_place_in_a_graph(backend):
    @torch.compile(backend=backend, fullgraph=True)
    def function(x):
        y = x @ x
        oddrank.annotate("between")
        return y @ y

    with DebugMode() as log:
        function(torch.ones(2, 2))
    names = [call.name.removesuffix(".out") for call in log.logs if "mm" in call.name or "annotate" in call.name]
    expected = ["aten::mm", "[annotate] between", "aten::mm"]
    # Inductor orders a graph by its data alone.
    assert names == expected or (backend == "inductor" and sorted(names) == sorted(expected))


def test_other_threads_and_later_code_are_left_out():
    with DebugMode() as log:
        thread = threading.Thread(target=torch.ones, args=(1,))
        thread.start()
        thread.join()
        torch.zeros(1)
    torch.ones(1)
    assert [call.name for call in log.logs] == ["aten::zeros"]


def test_guards_are_listed_once_for_each_version():
    model = torch.compile(models.nn.Sequential(models.nn.Linear(2, 2)), backend="eager", dynamic=False)
    for rows in (1, 2):
        model(torch.ones(rows, 2))
    versions = oddrank.guards(model)
    assert [len(guards) - len(set(guards)) for guards in versions] == [0, 0]
    assert any("_parameters['weight']" in guard for guard in versions[0])


def test_a_triton_launch_is_logged_with_its_hashes():
    """Without a GPU, PyTorch's autotuner is given a launcher that computes on the CPU."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    kernel = CachingAutotuner.__new__(CachingAutotuner)
    kernel.fn, kernel.inductor_meta = SimpleNamespace(__name__="triton_poi_neg"), {}
    kernel.triton_meta = {"signature": {"in_ptr0": "*fp32", "out_ptr0": "*fp32", "xnumel": "i32"}}
    kernel._cached_launcher = lambda source, target, _count, stream: torch.neg(source, out=target)
    source, target = torch.ones(3), torch.zeros(3)
    with DebugMode() as log, DebugMode.log_tensor_hashes(hash_inputs=True):
        kernel.run(source, target, 3, stream=0)
    assert [line.strip() for line in log.debug_string().splitlines()] == [
        "[triton] triton_poi_neg(in_ptr0=t: f32[3], out_ptr0=t: f32[3], xnumel=3)",
        "# pre-kernel hashes: {in_ptr0: 3.0, out_ptr0: 0.0}",
        "# post-kernel hashes: {in_ptr0: 3.0, out_ptr0: 3.0}",
    ]
