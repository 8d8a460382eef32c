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
    """A rank that has left out steps, as under Join, has still made its peers' collectives. So those are counted."""

    interval: int | None
    origin: int = 0  # the collectives that had been made before the first step began
    steps: int = -1
    ticks: int = -1
    collectives: int = 0
    steps_without: int = 0
    collectives_per_step: int = 0

    def advance(self, collectives: int = 0) -> bool:
        """Begins a step, and returns whether it is to be checked."""
        self.steps += 1
        made, self.collectives = collectives - self.collectives, collectives
        self.steps_without = 0 if made else self.steps_without + 1
        before, self.ticks = self.ticks, self.ticks + 1
        if self.steps <= _STEPS_TO_LEARN and self.steps and made:
            self.collectives_per_step = min(self.collectives_per_step or made, made)
        if not made:
            self.origin -= self.collectives_per_step
        elif self.steps >= _STEPS_TO_LEARN and self.collectives_per_step:
            self.ticks = (collectives - self.origin) // self.collectives_per_step - 1
        if self.interval is None and self.steps <= _STEPS_TO_LEARN and made:
            return True
        return self.interval == 1 or last_due(self.ticks, self.interval) > before

    @property
    def moment(self) -> int:
        """The same on all ranks in the same step."""
        return (self.collectives << 28) + self.steps_without
