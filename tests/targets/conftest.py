import pytest

from tests.support.models import Tiny


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    """A model with rows for any of the tests' tokenizers."""
    return Tiny.build(
        "llama", tmp_path_factory.mktemp("roomy"), vocab_size=1400, num_hidden_layers=1
    )
