"""The parts of compare_peers.py."""

import sys
from pathlib import Path

# The timing method and the peers are the ones that autokernel embeds.
sys.path.append(str(Path(__file__).resolve().parents[2] / "src/torch"))
