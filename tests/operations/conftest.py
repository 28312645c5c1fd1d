import pytest


@pytest.fixture(scope="session")
def certificate():
    """None: making one takes `openssl`, so `suites/connections` runs these tests over TLS."""
