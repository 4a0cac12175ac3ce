import os

import pytest

from kbof_jax.core import process


@pytest.mark.parametrize(("quota", "cores"), [("250000 100000", 3), ("max 100000", 64), ("9900000 100000", 64)])
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    monkeypatch.setattr(process, "_QUOTA_FILE", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert process.core_count() == cores
