import numpy as np
import pytest

from acmelite import seeding
from acmelite.seeding import Purpose


@pytest.mark.parametrize(
    ("arguments", "key", "integer"),
    [
        ((0, Purpose.ENVIRONMENT, 0, 0), [2274904887, 3519031046], 1137452443),
        ((7, Purpose.POLICY, np.int64(31), 123456), [2392089894, 3255418642], 1196044947),
        ((2**63 - 1, Purpose.EVALUATION, 5, 2**40), [654409854, 3261334351], 327204927),
    ],
)
def test_keys_and_seeds_are_those_that_stored_runs_were_made_with(arguments, key, integer):
    assert seeding.key_data(*arguments).tolist() == key
    assert seeding.integer(*arguments) == integer
