import pytest
from harness.console import chromium, profile


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def context(browser):
    with profile(browser) as context:
        yield context
