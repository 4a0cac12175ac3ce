"""`--hosts`: joining the other processes of a job."""

import logging
import os
import re
import socket
from argparse import Namespace
from typing import Any

from kbof_jax.core.errors import UserError

log = logging.getLogger(__name__)

_SECONDS_UNTIL_LOST = 40


def join_hosts(options: Namespace) -> bool:
    """Whether this is the first host, which speaks for all. Call it before JAX is asked for a device."""
    if options.hosts in (None, "auto") and (options.coordinator or options.host_index is not None):
        raise UserError("--coordinator and --host-index need --hosts N, which is the number of processes.")
    if options.hosts is None:
        return True
    import jax

    where = _detected() if options.hosts == "auto" else _stated(options)
    log.info("Waiting for the other hosts.")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(**where, heartbeat_timeout_seconds=_SECONDS_UNTIL_LOST)
    except ValueError as error:
        raise UserError(
            "--hosts auto found no Slurm step, Open MPI job or TPU pod. Start it with srun or mpirun, or pass "
            "--hosts N --host-index I --coordinator ADDRESS:PORT."
        ) from error
    if jax.process_index():
        logging.getLogger("kbof_jax").setLevel(logging.ERROR)
    return jax.process_index() == 0


def _detected() -> dict[str, Any]:
    """JAX gives each task the one GPU of its number. That is wrong for a task whose visible GPUs are all its own."""
    setting = os.environ.get
    has_its_own = (
        setting("SLURM_NTASKS", "") == setting("SLURM_STEP_NUM_NODES")
        or setting("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"
        or setting("SLURM_GPUS_PER_TASK")
        or "," not in setting("CUDA_VISIBLE_DEVICES", ",")
    )
    return {"local_device_ids": [] if has_its_own and not setting("JAX_LOCAL_DEVICE_IDS") else None}  # [] hides none


def _stated(options: Namespace) -> dict[str, Any]:
    if not re.fullmatch(r"[1-9]\d*", options.hosts):
        raise UserError(f"--hosts is '{options.hosts}'. Give 'auto', or the number of processes.")
    hosts, address = int(options.hosts), re.fullmatch(r"(.+):(\d+)", options.coordinator or "")
    if options.host_index not in range(hosts):
        raise UserError(f"--hosts {hosts} needs a --host-index from 0 to {hosts - 1}, another on each host.")
    if not address or not 0 < int(address[2]) < 2**16:
        raise UserError(f"--hosts {hosts} needs --coordinator ADDRESS:PORT: host 0's address, and a free port on it.")
    if options.host_index == 0:
        _check_listening(address[1].strip("[]"), int(address[2]))
    return {
        "coordinator_address": options.coordinator,
        "coordinator_bind_address": options.coordinator,  # JAX would listen on every network, with no password
        "num_processes": hosts,
        "process_id": options.host_index,
        "cluster_detection_method": "deactivate",
    }


def _check_listening(address: str, port: int) -> None:
    """JAX crashes where it cannot listen."""
    try:
        with socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET) as own:
            bound = own.getsockname()[0]
    except OSError as error:
        raise UserError(
            f"Host 0 cannot listen on {address}:{port} ({error.strerror}). Give its own address and a free port "
            "as --coordinator."
        ) from error
    if bound.startswith("127.") and address not in (bound, "localhost"):
        raise UserError(f"On host 0, {address} means {bound}, which no other can reach. Give its IP address instead.")
