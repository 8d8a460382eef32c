"""Says in which steps replicas are compared, alike on all ranks and with no word between them."""

from __future__ import annotations

from dataclasses import dataclass

LONGEST_INTERVAL = 256
# The collectives of a step are counted over this many, since the first ones have more.
_STEPS_TO_LEARN = 4


def last_due(step: int, interval: int | None) -> int:
    """The latest step to be checked, up to this one. With no interval those are 0, 1, 2, 4, 8 and so on."""
    if interval is None and step < LONGEST_INTERVAL:
        return 1 << step.bit_length() >> 1
    return step - step % (interval or LONGEST_INTERVAL)


@dataclass
class Clock:
    """Under DistributedDataParallel's Join the ranks step unequally, but make the same collectives. So those count."""

    interval: int | None
    steps: int = -1
    ticks: int = -1
    collectives: int = 0
    steps_without: int = 0
    collectives_per_step: int = 0
    collectives_when_learnt: int = 0

    def advance(self, collectives: int = 0) -> bool:
        """Begins a step, and returns whether it is to be checked."""
        self.steps += 1
        made, self.collectives = collectives - self.collectives, collectives
        self.steps_without = 0 if made else self.steps_without + 1
        before = self.ticks
        if self.steps <= _STEPS_TO_LEARN:
            self.ticks, self.collectives_when_learnt = self.steps, collectives
            if self.steps and made:
                self.collectives_per_step = min(self.collectives_per_step or made, made)
        elif made and self.collectives_per_step:
            counted = _STEPS_TO_LEARN + (collectives - self.collectives_when_learnt) // self.collectives_per_step
            self.ticks = max(counted, before)
        else:
            self.ticks += 1
            self.collectives_when_learnt -= self.collectives_per_step
        return self.interval == 1 or last_due(self.ticks, self.interval) > before

    @property
    def moment(self) -> int:
        """The same on all ranks in the same step."""
        return (self.collectives << 28) + self.steps_without
