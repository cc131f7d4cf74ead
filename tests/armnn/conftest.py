import sys
from pathlib import Path

# For layer_oracles.py and command_line.py.
sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("builder", "cli")]
