"""The default comparison of replicas, without a job: its schedule, and the sums that a GPU would take."""

import itertools
import random

import pytest
import torch
from oddrank._training.clock import LONGEST_INTERVAL, Clock
from oddrank._training.fingerprints import sums_of


def checked(clock, collectives):
    return [step for step, count in enumerate(itertools.accumulate(collectives)) if clock.advance(count)]


@pytest.mark.parametrize(("per_step", "first"), [(0, [0, 1, 2, 4]), (3, [0, 1, 2, 3, 4])])
def test_intervals_widen_up_to_a_bound(per_step, first):
    assert checked(Clock(None), [per_step] * 1100) == [*first, 8, 16, 32, 64, 128, 256, 512, 768, 1024]
    assert checked(Clock(5), [per_step] * 16) == [0, 5, 10, 15]


def test_an_early_evaluation_does_not_stretch_them():
    steps = checked(Clock(None), [9, 2, 5000, 2, *[2] * 2000])
    assert max(later - earlier for earlier, later in itertools.pairwise(steps)) <= LONGEST_INTERVAL


def test_ranks_that_join_check_the_same_moments():
    """In each epoch one rank runs out of data early. It goes on with the collectives, but takes no steps."""
    generator, clocks, moments = random.Random(1), [Clock(None), Clock(None)], [set(), set()]
    absent = {1} | {step for end in range(50, 3000, 50) for step in range(end - generator.randrange(4), end)}
    for step in range(3000):
        for rank, clock in enumerate(clocks):
            if not (rank == 1 and step in absent) and clock.advance(2 * step + 7):
                moments[rank].add(clock.moment)
    assert len(moments[0] & moments[1]) >= len(moments[0]) - 5 > 10


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.bool]
)
def test_the_sums_notice_one_changed_element(dtype):
    tensor = (torch.randn(33, 65, generator=torch.manual_seed(0)) * 4).to(dtype).T
    changed = tensor.clone()
    changed[3, 5] = not changed[3, 5] if dtype == torch.bool else changed[3, 5] + 1
    (hashed, norm), same, other = (
        [number.double().item() for number in sums_of(one)] for one in (tensor, tensor.contiguous(), changed)
    )
    assert hashed == same[0] != other[0]
    assert norm == pytest.approx(tensor.double().abs().sum().item() if dtype.is_floating_point else 0, rel=1e-4)
