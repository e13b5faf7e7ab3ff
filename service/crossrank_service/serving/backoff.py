"""When to try again."""

import time

_FIRST_SECONDS, _USUAL_MOST_SECONDS, _MOST_SECONDS = 0.25, 10, 300


class Backoff:
    """Each wait is twice the last: up to ten seconds, or up to 50 times what a try takes."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.failures, self._due = 0, 0.0

    def failed(self, took_seconds: float) -> None:
        wait = max(took_seconds, _FIRST_SECONDS) * 2 ** min(self.failures, 20)
        most = min(max(50 * took_seconds, _USUAL_MOST_SECONDS), _MOST_SECONDS)
        self.failures, self._due = self.failures + 1, time.monotonic() + min(wait, most)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due
