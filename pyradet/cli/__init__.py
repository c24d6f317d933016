"""The `pyradet` command. Each subcommand's module is imported only when it runs, so that `--help` is instant."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from ..errors import Stopped, UserError, require_detectron2
from .parser import parse


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the terminal's encoding lacks
    # Triton and `torch.compile` look for the environment's compilers, which are not found unless it was activated.
    tools = os.path.dirname(sys.executable)
    if tools not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), tools])
    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        if args.command not in ("check", "convert", "evaluate", "predict"):
            require_detectron2()
        return importlib.import_module(f"{__name__}.{args.command}").main(args) or 0
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # a disk or a permission, which the user can mend
        print(f"error: {error.filename or args.command}: {error.strerror or error}", file=sys.stderr)
        return 2
    except Stopped as stop:
        print(stop.message, file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        return 130
