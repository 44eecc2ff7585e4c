import shutil
import subprocess

import pytest

from patcher.errors import CannotRun
from patcher.launch.host import has_unified_memory
from patcher.watchdog.pressure import Kind, Unreadable, find_gauges, nvidia_gauges, read_all
from tests.watchdog.watching import GIB, Machine

# GPU 1 answers as a GB10 does: "not supported". GPU 3 answers as under MIG: "no permission".
DRIVER = """
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = COUNT; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, long *device) { *device = FIRST + i; return 0; }
int nvmlDeviceGetMemoryInfo(long device, unsigned long long *total_free_used) {
    total_free_used[0] = 80ULL << 30;
    total_free_used[2] = (20ULL + 20 * device) << 30;
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return device == 1 ? 3 : device == 3 ? 4 : 0;
}
"""


@pytest.fixture(autouse=True)
def driver(tmp_path, monkeypatch):
    """No NVIDIA driver, until this is called to build one."""
    library = tmp_path / "nvml.so"
    monkeypatch.setattr("patcher.watchdog.pressure.NVML_LIBRARY", str(library))

    def build(first, count):
        compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
        options = ["-shared", "-fPIC", f"-DFIRST={first}", f"-DCOUNT={count}", "-xc", "-"]
        subprocess.run([compiler, *options, "-o", library], input=DRIVER, text=True, check=True)

    return build


def read(machine, kind=Kind.auto, card=None):
    readings = read_all(find_gauges(kind, card, machine.root), print)
    reading = max(readings, key=lambda reading: reading.pressure)
    return reading.gauge, round(reading.pressure, 2)


def test_amdgpu_reads_the_fullest_card_or_the_named_one(machine):
    machine.gtt(0.9, "card1")
    assert read(machine) == ("card1", 0.9)
    assert read(machine, card="card0") == ("card0", 0.5)


def test_a_wrong_card_is_answered_with_the_right_ones(machine):
    machine.gtt(0.9, "card1")
    with pytest.raises(CannotRun, match=r"no card 'card7'.*card0, card1"):
        read(machine, card="card7")


def test_nvidia_reads_the_fullest_gpu_or_the_named_one(machine, driver):
    driver(first=0, count=3)
    assert [gauge.name for gauge in find_gauges(Kind.nvidia, None, machine.root)] == [
        "gpu0",
        "gpu2",
    ]
    assert read(machine) == ("gpu2", 0.75)
    assert read(machine, card="gpu0") == ("gpu0", 0.25)
    assert read(machine, card="card0") == ("card0", 0.5)


@pytest.mark.parametrize(("gpu", "unified"), [(None, False), (0, False), (1, True), (3, False)])
def test_memory_is_unified_only_where_a_gpu_has_none_to_report(driver, monkeypatch, gpu, unified):
    monkeypatch.delenv("PATCHER_UNIFIED_MEMORY", raising=False)
    if gpu is not None:
        driver(first=gpu, count=1)
    assert has_unified_memory() is unified


def test_a_gpu_with_unified_memory_is_watched_through_the_host(tmp_path, driver):
    driver(first=1, count=1)
    machine = Machine(tmp_path)
    machine.meminfo(0.7)
    assert read(machine) == ("host memory", 0.7)
    with pytest.raises(CannotRun, match="--source host"):
        read(machine, Kind.nvidia)


def test_the_host_has_no_cards(machine):
    with pytest.raises(CannotRun, match="Leave out --card"):
        read(machine, Kind.host, "card0")


def test_a_limit_on_a_parent_cgroup_counts_without_its_cold_cache(machine):
    machine.meminfo(0.2)
    machine.write("proc/self/cgroup", "0::/pod/box")
    machine.write("sys/fs/cgroup/pod/box/memory.max", "max")
    machine.write("sys/fs/cgroup/pod/memory.max", 10 * GIB)
    machine.write("sys/fs/cgroup/pod/memory.current", 10 * GIB)
    machine.write("sys/fs/cgroup/pod/memory.stat", f"active_file 7\ninactive_file {GIB}")
    assert read(machine, Kind.host) == ("cgroup /pod", 0.9)
    machine.meminfo(0.95)
    assert read(machine, Kind.host) == ("host memory", 0.95)


@pytest.mark.parametrize(
    ("limit", "expected"), [(10 * GIB, ("cgroup /", 0.6)), (2**63 - 4096, ("host memory", 0.2))]
)
def test_a_version_1_cgroup_as_a_container_sees_it(machine, limit, expected):
    machine.meminfo(0.2)
    machine.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/x\n4:memory:/docker/x")
    machine.write("sys/fs/cgroup/memory/memory.limit_in_bytes", limit)
    machine.write("sys/fs/cgroup/memory/memory.usage_in_bytes", 7 * GIB)
    machine.write("sys/fs/cgroup/memory/memory.stat", f"total_inactive_file {GIB}")
    assert read(machine, Kind.host) == expected


@pytest.mark.parametrize("total", ["0", "", "many"])
def test_a_senseless_reading_names_the_card(machine, total):
    machine.write("sys/class/drm/card0/device/mem_info_gtt_total", total)
    with pytest.raises(Unreadable, match="Cannot read card0"):
        read(machine)


@pytest.mark.gpu
def test_a_real_nvidia_driver_agrees_with_nvidia_smi(monkeypatch):
    monkeypatch.undo()
    query = ["--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    mebibytes = int(subprocess.check_output(["nvidia-smi", *query]))
    used, total = nvidia_gauges()[0].measure()
    assert 0 <= used < total == pytest.approx(mebibytes * 2**20, rel=0.01)


def test_auto_takes_the_highest_of_host_gtt_and_vram(machine):
    machine.meminfo(0.4)
    assert read(machine) == ("card0", 0.5)
    machine.meminfo(0.6)
    assert read(machine) == ("host memory", 0.6)
    machine.write("sys/class/drm/card0/device/mem_info_vram_total", 10 * GIB)
    machine.write("sys/class/drm/card0/device/mem_info_vram_used", 7 * GIB)
    assert read(machine) == ("card0 VRAM", 0.7)


def test_the_small_vram_of_an_apu_does_not_count(machine):
    machine.write("sys/class/drm/card0/device/mem_info_vram_total", GIB // 2)
    machine.write("sys/class/drm/card0/device/mem_info_vram_used", GIB // 2)
    assert read(machine) == ("card0", 0.5)


def test_memory_that_a_gpu_cannot_pin_is_not_available(machine):
    machine.write("proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 22 kB\nCmaFree: 20 kB")
    assert read(machine, Kind.host) == ("host memory", 0.98)
