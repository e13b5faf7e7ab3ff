"""A log's counts: their time scales, which come from the log, and each row's features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crossrank_service.errors import DataError
from crossrank_service.features.counted import Counting
from crossrank_service.features.formats import duration, duration_text
from crossrank_service.features.times import DAY, HOUR
from crossrank_service.feedback.counts import Counts
from crossrank_service.feedback.replay import History
from crossrank_service.inputs.signature import Signature

from ..progress import say
from .log import Log

_HALF_LIVES = (60, 600, HOUR, DAY, 7 * DAY, 30 * DAY, 180 * DAY)
"""A fixed ladder, so that tomorrow's log most likely gets the same, and a server's counts stay."""
_SHORTEST_PAUSE, _USUAL_GAPS = 600, 0.999


def with_counts(
    logs: Sequence[Log], continued: tuple[Signature, Counts] | None
) -> tuple[list[Log], Counts]:
    """The logs, in one order of time, with their counts; and the counts as they end.

    They go on from the live version's, if those are `continued`. A log that has that version's
    counts as columns keeps them, as they are what was served.
    """
    data, signature = logs[0].data, logs[0].signature
    context = {each.name for each in signature.features if each.context}
    keys = sorted(data.counted_keys, key=lambda key: not context.issuperset(key))
    live = continued[0].counting if continued else None
    history = History(live.keys if live else keys, data.labels)
    for log in logs:
        history.add(
            log.table, log.signature, log.side_tables, log.outcome_reader(), data.negative_keep_rate
        )
    delay = duration(data.counts_delay)
    counting = live.model_copy(update={"delay": delay}) if live else _scales(history, keys, delay)
    if not signature.counted:
        features = [*signature.features, *counting.features(data.labels, context)]
        signature = signature._replace(features=sorted(features, key=lambda each: not each.context))
    signature = signature._replace(counting=counting)
    say(
        f"counts: by {', '.join(map('+'.join, counting.keys))}, "
        f"with half-lives of {', '.join(map(duration_text, counting.half_lives))}"
    )
    replayed, counts = history.replay(signature, continued[1] if continued else None)
    return [
        replace(
            log,
            signature=signature,
            counts=None if live and signature.counted.keys() <= set(log.table.columns) else own,
        )
        for log, own in zip(logs, replayed, strict=True)
    ], counts


def _scales(history: History, keys: Sequence[tuple[str, ...]], delay: float) -> Counting:
    gaps, marks, last = np.zeros(64), list[np.ndarray](), np.zeros(0)
    for times in filter(len, history.times()):
        steps = np.diff(np.r_[last, times])
        gaps += np.bincount(np.log2(steps[steps > 0]).clip(0, 62).astype(int), minlength=64)
        marks.append(times[:: 1 if len(marks) < 4 else 64].copy())
        last = times[-1:]
    # Without the first and the last of its rows, which may be strays.
    span = np.ptp(np.quantile(np.concatenate(marks), [0.002, 0.998])) if marks else 0
    if span <= delay:
        raise DataError(
            f"counts need rows from the past whose times span more than the delay of "
            f"{duration_text(delay)}; check --time, or set `counts_delay` under [data]"
        )
    # The gap between one time and the next, as a rule and at the most, each within a factor of 2.
    usual, long = 2.0 ** np.searchsorted(gaps.cumsum(), np.array([0.5, _USUAL_GAPS]) * gaps.sum())
    within = [each for each in _HALF_LIVES if each <= 1.5 * span] or _HALF_LIVES[:1]
    scales = within[-4 if within[-1] > 7 * DAY else -3 :]
    rates = (history.totals[1:] + 1) / (history.totals[0] + 2)
    return Counting(
        keys=tuple(keys),
        half_lives=tuple([each for each in scales if each >= max(usual, delay) / 2] or scales[-1:]),
        # To a power of 2, so that they say nothing of any row's label.
        priors=tuple((2 ** np.log2(rates).round()).tolist()),
        delay=delay,
        stale_after=delay + max(4 * long, _SHORTEST_PAUSE),
    )
