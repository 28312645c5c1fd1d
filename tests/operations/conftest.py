import pytest


@pytest.fixture(scope="session")
def certificate():
    """None: making one takes `openssl`, so `tests/suites/connections` runs these tests over TLS."""
