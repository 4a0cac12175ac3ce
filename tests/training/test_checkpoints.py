import errno
import resource
import shutil
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from kbof_jax.core.checksum import checksum
from kbof_jax.core.errors import UserError
from kbof_jax.training import checkpoints
from kbof_jax.training.checkpoints import Saver, restore, saved_steps
from kbof_jax.training.method import Network, TrainState
from tests.helpers import assert_trees_close

# After a failure, TensorStore reports each array that was under way to a loop that Orbax has closed.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def state_at(step, size=20_000):
    params, moments, statistics = np.random.default_rng(step).random((3, size), np.float32)
    return TrainState(Network({"w": params}, [moments]), {"s": statistics}, None, np.array(step, np.float32))


def save(workdir, states):
    with closing(Saver(workdir, 0, 0)) as saver:
        for step, state in states.items():
            saver.finish(step, state)


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip_a_bit(folder):
    content = bytearray(largest_file(folder).read_bytes())
    content[len(content) // 2] ^= 1
    largest_file(folder).write_bytes(content)


DAMAGE = {
    "a flipped bit": flip_a_bit,
    "truncated": lambda folder: largest_file(folder).write_bytes(largest_file(folder).read_bytes()[:1000]),
    "a missing file": lambda folder: largest_file(folder).unlink(),
    "no metadata": lambda folder: (folder / "_CHECKPOINT_METADATA").write_text("{"),
    "all files empty": lambda folder: [path.write_bytes(b"") for path in folder.rglob("*") if path.is_file()],
    "an empty folder": lambda folder: (shutil.rmtree(folder), folder.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_set_aside_or_outlived(tmp_path, damage):
    save(tmp_path, {step: state_at(step) for step in (1, 2, 3)})
    DAMAGE[damage](tmp_path / "checkpoints" / "3")
    state, step = restore(tmp_path, saved_steps(tmp_path), state_at(0))
    assert step == 2 and sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2", "3.damaged"]
    assert_trees_close(state, state_at(2))

    DAMAGE[damage](tmp_path / "checkpoints" / "2")
    with pytest.raises(UserError, match=r"Every checkpoint .* is damaged"):
        restore(tmp_path, saved_steps(tmp_path), state_at(0))
    save(tmp_path, {step: state_at(step) for step in (3, 4)})
    assert saved_steps(tmp_path) == [4, 3]


def test_another_network_is_refused_and_nothing_is_moved(tmp_path):
    save(tmp_path, {step: state_at(step) for step in (1, 2)})
    with pytest.raises(UserError, match="another network"):
        restore(tmp_path, [2, 1], state_at(0, size=5))
    assert saved_steps(tmp_path) == [2, 1]


def test_a_failed_save_is_raised_with_its_cause_and_keeps_the_old_ones(tmp_path):
    save(tmp_path, {step: state_at(step) for step in (1, 2)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError, match=r"step 3 was not saved \(File too large\)"):
            save(tmp_path, {3: state_at(3, size=10**6)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_steps(tmp_path) == [2, 1]
    assert_trees_close(restore(tmp_path, [2], state_at(0))[0], state_at(2))


def test_a_passing_failure_to_read_is_not_taken_for_damage(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ESTALE, "")

    save(tmp_path, {step: state_at(step) for step in (1, 2)})
    monkeypatch.setattr(checkpoints._Orbax, "load", fail)
    with pytest.raises(OSError, match="step 2 cannot be read just now"):
        restore(tmp_path, [2, 1], state_at(0))


def test_a_save_is_due_sooner_before_a_validation(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: now[0]))
    with closing(Saver(tmp_path, 0, 300)) as saver:
        for now[0], due in ((29, [False, False]), (31, [False, True]), (301, [True, True])):
            assert [saver.is_due(validating) for validating in (False, True)] == due


def test_the_average_is_restored_or_begun_or_dropped(tmp_path):
    save(tmp_path, {1: state_at(1), 2: state_at(2).replace(average=state_at(7).trained)})
    without, with_one = (restore(tmp_path, [step], state_at(0))[0] for step in (1, 2))
    assert_trees_close(with_one.averaging(True).average, state_at(7).trained)
    assert_trees_close(without.averaging(True).average, state_at(1).trained)
    assert_trees_close(with_one.averaging(False), state_at(2))


def test_a_slow_disk_holds_up_no_step_and_gets_the_state_as_it_was(tmp_path, monkeypatch):
    free, write = threading.Event(), checkpoints._Orbax.save
    monkeypatch.setattr(checkpoints._Orbax, "save", lambda *arguments: free.wait(60) and write(*arguments))
    with closing(Saver(tmp_path, 0, 0)) as saver:
        assert saver.is_due()
        saver.start(1, state := state_at(1))
        state.generator.params["w"][:] = 0
        assert not saver.is_due() and not saved_steps(tmp_path)
        free.set()
    assert_trees_close(restore(tmp_path, [1], state_at(0))[0], state_at(1))


def test_hosts_whose_weights_differ_save_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("kbof_jax.core.hosts.count", lambda: 2)
    monkeypatch.setattr("kbof_jax.core.hosts.gather", lambda _, own: [own, checksum(state_at(2))])
    with pytest.raises(UserError, match="different weights at step 1"):
        save(tmp_path, {1: state_at(1)})
    assert not saved_steps(tmp_path)
    save(tmp_path, {2: state_at(2)})
