"""Becomes the user's file, run with the settings that the kernel was made for."""

import sys
from pathlib import Path

from ._arguments import STORED
from ._user_file import run_file

_path = Path(__file__).with_name("original_code") / "reference.py"
sys.path.append(str(_path.parent))  # For the files beside it that it imports.
sys.modules[__name__] = run_file(
    _path.read_text(encoding="utf-8"), str(_path), __name__, STORED["settings"]
)
