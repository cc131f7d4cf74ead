from target_build import NAME


def pytest_collection_modifyitems(items):
    """Keeps a test that is marked for some targets only if one of them is under test."""
    items[:] = [
        item for item in items if all(NAME in mark.args for mark in item.iter_markers("targets"))
    ]
