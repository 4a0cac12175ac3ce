"""Parses the command line and reports mistakes. A command's module is imported only when it runs."""

import argparse
import importlib
import keyword
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from kbof_jax.cli import arguments
from kbof_jax.core.errors import UserError
from kbof_jax.core.process import tune_environment, tune_process


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with suppress(OSError):  # a closed terminal must not keep the work from being saved
            tqdm.write(record.getMessage(), file=sys.stderr)


def _hide_repeated_errors() -> None:
    """Orbax raises an error once, and also prints it for every array whose read or write was under way."""
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.name not in ("absl", "asyncio"))
    logging.basicConfig(handlers=[handler])
    sys.unraisablehook = lambda lost: "loop is closed" in str(lost.exc_value) or sys.__unraisablehook__(lost)


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    if argv is None:  # Python would hold Ctrl-C back until a compilation ends; every write is atomic
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _hide_repeated_errors()
    parser = _Parser(prog="kbof", description="2D pose estimation in JAX.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in arguments.COMMANDS:
        add(commands)

    logger = logging.getLogger("kbof_jax")
    logger.handlers, logger.propagate = [_AboveProgressBars()], False
    logger.setLevel(logging.INFO)
    try:
        words = list(sys.argv[1:] if argv is None else argv)
        overrides, words = (
            arguments.take_overrides(words) if words and words[0] in arguments.TAKE_OVERRIDES else ([], words)
        )
        options = parser.parse_args(words, argparse.Namespace(overrides=overrides, started=started))
        (tune_process if options.command == "train" else tune_environment)()  # the others may never load JAX
        module = f"{options.command}_" if keyword.iskeyword(options.command) else options.command
        importlib.import_module(f"kbof_jax.cli.{module}").run(options)
        sys.stdout.flush()
    except UserError as error:
        print(f"kbof: error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"kbof: error: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    return 0
