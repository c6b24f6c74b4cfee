import pytest
from hypothesis import HealthCheck, settings

from tests.sweep.sizes import IS_FULL

# No test may pass or fail by the machine's speed, or by chance.
settings.register_profile(
    "repeatable", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not IS_FULL:
        pytest.skip("slow; set NUNCHI_FULL_SWEEP=1 to run it, as CI does")
