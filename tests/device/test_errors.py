"""oom-isolation and pinned-kv-profiling tell a real lack of memory from other real errors."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.device

KINDS = pytest.mark.parametrize(
    ("kind", "is_out_of_memory"),
    [("torch", True), ("stable ABI", True), ("torch's bug", False), ("stable ABI's bug", False)],
)


@pytest.fixture(scope="session")
def stable_kernels(torch, tmp_path_factory):
    compiler = shutil.which("g++") or pytest.skip("needs g++")
    if torch.__version__ < "2.10":
        pytest.skip("needs the stable ABI of torch 2.10")
    home = Path(torch.__file__).parent
    source = Path(__file__).with_name("stable_kernels.cpp")
    library = tmp_path_factory.mktemp("kernels") / "stable_kernels.so"
    options = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib"]
    subprocess.run([compiler, *options, source, "-ltorch_cpu", "-o", library], check=True)
    torch.ops.load_library(library)
    return torch.ops.stable_kernels


@pytest.fixture
def failing_step(kind, allocate, request):
    """A step that raises a real error of that kind."""
    small = allocate(1)
    if kind == "torch":
        return lambda *_: allocate(300)
    if kind == "torch's bug":
        return lambda *_: small.view(7, 7)
    kernels = request.getfixturevalue("stable_kernels")
    if kind == "stable ABI":
        return lambda *_: kernels.allocate_like(small.expand(300, -1))
    return lambda *_: kernels.fail_otherwise(small)


@pytest.mark.parametrize("kind", ["stable ABI", "stable ABI's bug"])
def test_a_stable_kernel_reports_every_failure_alike(worker, helper, failing_step):
    with pytest.raises(RuntimeError, match=helper("oom_worker").STABLE_ABI_MESSAGE) as raised:
        failing_step()
    assert raised.type is RuntimeError


@KINDS
def test_only_a_lack_of_memory_loses_a_step(worker, helper, failing_step, is_out_of_memory):
    oom_worker = helper("oom_worker")
    worker.model_runner = SimpleNamespace()
    worker.execute_model = worker.sample_tokens = failing_step
    guard = oom_worker.Guard(worker, recoverable=True)
    if is_out_of_memory:
        assert isinstance(guard.execute_model(None), oom_worker.Lost)
    else:
        with pytest.raises(RuntimeError):
            guard.execute_model(None)


@KINDS
def test_only_a_lack_of_memory_counts_against_a_pinned_size(
    worker, helper, failing_step, is_out_of_memory
):
    ranks, memory = helper("pinned_kv_ranks"), helper("pinned_kv_memory").Memory(worker)
    with pytest.raises(ranks.StageFailed) as raised:
        ranks.Ranks(pipeline_rank=0).run(failing_step, memory.failed_allocations)
    assert raised.value.ran_out_here is is_out_of_memory
