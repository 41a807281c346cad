"""Files from the Hugging Face hub."""

import pytest


def downloaded(repository, file):
    """Its path in the hub's cache. Skips the test if it is not there and cannot be fetched."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"cannot download {file} of {repository}; is there a network? {error}")
