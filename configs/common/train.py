"""The keys, their defaults and their meanings are in `pyradet.engine.options.Train`."""

from pyradet.engine.options import Train, defaults

train = defaults(Train)
