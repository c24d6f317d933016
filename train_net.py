#!/usr/bin/env python
"""Train or evaluate any detector here: the same command as `pyradet train`."""

import sys

from pyradet.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
