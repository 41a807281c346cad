import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--pretrained",
        action="store_true",
        help="also test the pretrained models, and every architecture from both exporters",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --pretrained")


@pytest.fixture(autouse=True)
def _skip_slow(request):
    if request.node.get_closest_marker("slow") and not request.config.getoption("--pretrained"):
        pytest.skip("slow: run `pytest tests/models --pretrained`")
