import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "formats"))

from stand_ins import STYLES


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """Gives the folder that holds the tiny model in a style of export. Don't write to it."""
    root = tmp_path_factory.mktemp("exports")

    def export(style):
        if not (root / style).exists():
            (root / style).mkdir()
            STYLES[style](root / style)
        return root / style

    return export
