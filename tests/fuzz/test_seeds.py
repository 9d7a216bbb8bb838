"""Keeps the fuzz targets working between runs of `make fuzz`."""

import pytest
from fuzz.run import load_targets


@pytest.mark.parametrize("name", load_targets())
def test_a_target_holds_on_its_seeds_and_on_their_beginnings(name):
    check, seeds = load_targets()[name]
    assert seeds
    for seed in seeds:
        for end in range(len(seed), 0, -17):
            check(seed[:end])
