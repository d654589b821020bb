"""The free memory is the least that the machine, a cgroup and the limit on address space leave."""

import subprocess
import sys

import pytest

from condo_sc._utils import memory

MB = 10**6
VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"
VERSION_2 = "memory.max", "memory.current", "active_file", "inactive_file"


@pytest.mark.parametrize(
    ("membership", "names", "limits"),
    [
        ("0::/slurm/job/step", VERSION_2, {"slurm/job/step": "max", "slurm/job": 100 * MB, "slurm": 900 * MB}),
        ("0::/", VERSION_2, {"": 100 * MB}),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job\n0::/", VERSION_1, {"memory/slurm/job": 100 * MB, "memory": 2**63}),
        ("4:memory:/docker/unseen", VERSION_1, {"memory": 100 * MB}),
    ],
    ids=["slurm", "docker", "slurm, version 1", "docker, version 1"],
)
def test_a_cgroups_limit_counts_and_its_cached_files_do_not(tmp_path, monkeypatch, membership, names, limits):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "membership").write_text(membership)
    for level, limit in limits.items():
        (tmp_path / level).mkdir(parents=True, exist_ok=True)
        (tmp_path / level / names[0]).write_text(f"{limit}\n")
        (tmp_path / level / names[1]).write_text(f"{90 * MB}\n")
        (tmp_path / level / "memory.stat").write_text(f"shmem 5\n{names[2]} {20 * MB}\n{names[3]} {30 * MB}\n")
    assert memory.free_memory() == 60 * MB
    memory.require_memory(60 * MB, "A table", "")
    with pytest.raises(MemoryError, match="limit of this job"):
        memory.require_memory(61 * MB, "A table", "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_limit_on_address_space_counts():
    script = """
import resource
from condo_sc._utils.memory import require_memory
resource.setrlimit(resource.RLIMIT_AS, (300_000_000, 300_000_000))
require_memory(1e8, "The first", "")
held = bytearray(200_000_000)
require_memory(1e8, "The second", "")
"""
    message = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert message.startswith("MemoryError: The second")
    assert "ulimit -v" in message
