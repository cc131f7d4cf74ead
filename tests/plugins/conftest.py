import logging

import pytest


@pytest.fixture
def notices(caplog):
    """Returns what sessions have logged so far."""
    caplog.set_level(logging.INFO, "falconet")
    return lambda: [record.getMessage() for record in caplog.records]
