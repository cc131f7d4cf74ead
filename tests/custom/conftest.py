import sys
from pathlib import Path

import pytest

import falconet

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("formats", "install")]


class Registrar:
    """Registers operators that last for one test."""

    def __init__(self):
        self.names = []

    def composition(self, name, function):
        self.names.append(name)
        falconet.register_composition(name, function)

    def callback(self, name, *functions, **options):
        self.names.append(name)
        falconet.register_callback(name, *functions, **options)


@pytest.fixture
def register():
    registrar = Registrar()
    yield registrar
    for name in registrar.names:
        falconet.unregister_operator(name)
