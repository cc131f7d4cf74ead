import logging
import re

import pytest

# What an importer says when it may not have understood a file, as against a backend's fallback.
DOUBT = re.compile(r"the attribute .* is ignored|the newest that Falconet knows")


class Doubts(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, record):
        if DOUBT.search(record.getMessage()):
            self.messages.append(record.getMessage())

    def take(self):
        taken, self.messages = self.messages, []
        return taken


@pytest.fixture(autouse=True)
def doubts():
    """Fails a test in which an importer has doubts, unless the test expects and takes them."""
    handler = Doubts()
    logging.getLogger("falconet").addHandler(handler)
    yield handler
    logging.getLogger("falconet").removeHandler(handler)
    assert handler.take() == []
