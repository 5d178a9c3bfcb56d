"""Becomes the user's file, run with the settings that the kernel was made for."""

import sys

from ._arguments import STORED
from ._copies import run_copy

sys.modules[__name__] = run_copy("reference", __name__, STORED["settings"])
