import numpy as np
import pytest

from jaxconv_kernels.dispatch import lots


@pytest.mark.parametrize("count", [1, 7, 200])
@pytest.mark.parametrize("popular", [1, 3, 16])
def test_every_choice_is_in_one_lot_of_its_expert(count, popular):
    random = np.random.default_rng(count)
    choices = random.choice(random.permutation(16)[:popular], count)
    owners, places = map(np.asarray, lots(choices, 16))
    owners, places = owners[owners < 16], places[owners < 16]
    assert sorted(places[places < count]) == list(range(count))
    for owner, own in zip(owners, places, strict=True):
        assert set(choices[own[own < count]]) == {owner}
