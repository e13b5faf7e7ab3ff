import asyncio
import math
from dataclasses import dataclass, field

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from crossrank_service.errors import DeadlineError, ScoringError
from crossrank_service.features.batch import NO_TOKENS, FeatureBatch
from crossrank_service.serving.batcher import Batcher

FAILS, NOT_FINITE = -1, -2


@dataclass
class Recorder:
    """Scores a row as its value times `factor`, and remembers each tile's size."""

    factor: float = 1
    tiles: list = field(default_factory=list)

    def __call__(self, batch):
        cells = batch.keys
        self.tiles.append(len(cells))
        if (cells == FAILS).any():
            raise RuntimeError("poisoned")
        return {"click": np.where(cells[:, 0] == NOT_FINITE, np.nan, cells[:, 0] * self.factor)}


class Job:
    def __init__(self, score, values, finished=None, deadline=math.inf):
        self.predict, self.left, self.deadline = score, len(values), deadline
        keys, context_of = np.array(values)[:, None], np.zeros(len(values), np.int32)
        self.batch = FeatureBatch(np.zeros(1, bool), keys[:1, :0], context_of, keys, NO_TOKENS)
        self.scores, self.outcomes, self._finished = {}, [], [] if finished is None else finished

    def finish(self, _):
        self.outcomes.append(list(self.scores["click"]))
        self._finished.append(self)

    def fail(self, error):
        self.outcomes.append(type(error))


def drive(waves, **options):
    """Submit each wave of jobs on a turn of the loop, and run until none is left."""

    async def main():
        batcher = Batcher(**options)
        for wave in waves:
            for job in wave:
                batcher.submit(job)
            await asyncio.sleep(0)
        while batcher.queued:
            await asyncio.sleep(0)

    asyncio.run(main())


def test_requests_that_arrive_together_share_a_tile_and_a_lone_one_does_not_wait():
    score = Recorder()
    drive([[Job(score, [1])], [Job(score, [1, 2]) for _ in range(5)]])
    assert score.tiles == [1, 10]


def test_a_wait_gathers_later_requests_until_the_tile_is_full():
    score = Recorder()
    drive([[Job(score, [1, 2])] for _ in range(4)], wait_seconds=3600, tile_rows=8)
    assert score.tiles == [8]


def test_a_small_request_goes_between_the_tiles_of_a_large_one():
    score, finished = Recorder(), []
    large, small = Job(score, range(1000), finished), Job(score, range(10), finished)
    drive([[large], [small]], tile_rows=100)
    assert finished == [small, large]
    assert score.tiles[:3] == [100, 10, 100]


def test_a_small_request_waits_for_one_tile_of_many_large_ones_and_starves_none():
    score = Recorder()
    large = [Job(score, range(200)) for _ in range(30)]
    small = [Job(score, range(70)) for _ in range(4)]
    drive([large, small], tile_rows=100)
    assert score.tiles[:5] == [100, 140, 100, 140, 100]


def test_making_way_delays_a_tile_by_a_bounded_number_of_turns():
    async def turns_until_scored():
        batcher, turns = Batcher(), 0
        batcher.submit(Job(Recorder(), [1]))
        while batcher.queued:
            batcher.make_way()
            turns += 1
            await asyncio.sleep(0)
        return turns

    assert asyncio.run(turns_until_scored()) == 32


def test_an_answer_that_raises_strands_none_of_its_tile():
    score = Recorder()
    jobs = [Job(score, [value]) for value in range(3)]
    jobs[0].finish = lambda _: 1 / 0
    drive([jobs])
    assert [job.outcomes for job in jobs] == [[ScoringError], [[1]], [[2]]]


def test_a_refusal_that_raises_strands_none_either():
    score = Recorder()
    jobs = [Job(score, [1], deadline=0), Job(score, [2]), Job(score, [FAILS]), Job(score, [3])]
    jobs[0].fail = jobs[1].finish = jobs[1].fail = jobs[2].fail = lambda _: 1 / 0
    drive([jobs, [later := Job(score, [4])]])
    assert (jobs[3].outcomes, later.outcomes) == ([[3]], [[4]])


def test_a_tile_of_long_lists_has_fewer_rows_even_where_they_share_one():
    score, keys = Recorder(), np.full((200, 1), 2 + 10_000)
    job = Job(score, range(200))
    owner, tokens = np.zeros(200, np.int32), np.arange(10_000)
    job.batch = FeatureBatch(np.ones(1, bool), keys[:1, :0], owner, keys, tokens)
    drive([[job]])
    assert len(job.outcomes[0]) == sum(score.tiles) == 200
    assert max(score.tiles) * 10_000 <= 512 * 512


def test_a_late_request_is_never_scored():
    score = Recorder()
    late, timely = Job(score, [1, 2, 3], deadline=0), Job(score, [4])
    drive([[late, timely]])
    assert (late.outcomes, timely.outcomes, score.tiles) == ([DeadlineError], [[4]], [1])


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(
            st.tuples(
                st.lists(st.integers(NOT_FINITE, 200), min_size=1, max_size=30),
                st.sampled_from([1, 2]),
                st.sampled_from([0, math.inf, math.inf]),
            ),
            max_size=6,
        ),
        max_size=5,
    ),
    st.integers(1, 12),
)
def test_every_job_ends_once_with_its_own_scores_whatever_its_neighbours_do(plan, tile_rows):
    versions = {factor: Recorder(factor) for factor in (1, 2)}
    waves = [[Job(versions[v], values, deadline=by) for values, v, by in wave] for wave in plan]
    drive(waves, tile_rows=tile_rows)
    for job in (job for wave in waves for job in wave):
        values = job.batch.keys[:, 0]
        scored = ScoringError if values.min() < 0 else (values * job.predict.factor).tolist()
        assert job.outcomes == [scored if job.deadline else DeadlineError]
    assert all(size < 2 * tile_rows for each in versions.values() for size in each.tiles)
