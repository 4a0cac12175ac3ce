"""What can be known of GPUs and TPUs without one."""

import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from kbof_jax import load_recipe
from kbof_jax.models.arithmetic import Arithmetic, choose_arithmetic
from kbof_jax.pipeline.batches import Batch
from kbof_jax.training import setup
from kbof_jax.training.method import initial_state
from kbof_jax.training.recipes import to_settings
from kbof_jax.training.steps import train_step


def test_accelerators_get_plain_arithmetic(monkeypatch):
    devices = {("gpu", "9.0"): True, ("gpu", "7.0"): False, ("tpu", 0): True}
    for (platform, capability), bfloat16 in devices.items():
        device = SimpleNamespace(platform=platform, compute_capability=capability)
        monkeypatch.setattr(jax, "local_devices", lambda device=device: [device])
        assert choose_arithmetic() == Arithmetic(bfloat16, tuned_for_cpu=False)


def test_the_largest_recipe_lowers_for_cuda_and_tpu_with_plain_convolutions_and_no_callbacks():
    settings = replace(to_settings(load_recipe("coco_w48_384")), accumulation=2)
    info = setup.describe_model(settings, None)
    method = replace(setup.make_method(settings, info, 8, Arithmetic(bfloat16=True)), axis_name="batch")
    state = initial_state(method, info, seed=0).averaging(True)
    shapes = {(384, 288, 3): np.uint8, (17, 2): np.float32, (17,): bool, (3,): np.float32}
    batch = Batch(*(np.zeros((8, *shape), kind) for shape, kind in shapes.items()))
    specs = {"in_specs": (PartitionSpec(), PartitionSpec("batch")), "out_specs": PartitionSpec()}
    # What pmap does, but pmap lowers only for the devices at hand.
    step = jax.shard_map(partial(train_step, method), mesh=Mesh(jax.devices(), "batch"), **specs, check_vma=False)
    traced = jax.jit(step).trace(state, batch)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
        assert len(convolutions) > 300 and all(line.endswith("bf16>") for line in convolutions)
        assert "stablehlo.all_reduce" in text and "xui16>" not in text  # the CPU's convolution packs its operands so
        assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)", text)
