import pytest

from tests.sweep.sizes import IS_FULL


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not IS_FULL:
        pytest.skip("slow; set NUNCHI_FULL_SWEEP=1 to run it, as CI does")
