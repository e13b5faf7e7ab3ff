"""What `promote`, `rollback` and `--keep` do to a model directory."""

import pytest

from crossrank_service.errors import BundleError, ConfigError
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.rollout import Trials
from tests.harness import Server, add_version, damage, run


@pytest.fixture
def versions(own_model):
    return [ModelDirectory(own_model).live(), *(add_version(own_model) for _ in range(3))]


def test_rollback_walks_back_through_what_was_live_and_not_by_age(own_model, versions):
    directory, (a, b, c, d) = ModelDirectory(own_model), versions
    for version in (d, b, b):
        directory.promote(version)
    directory.try_out(c, share=0.5)
    assert run("rollback", own_model).stdout == f"{d}\n"
    assert (directory.live(), directory.trials()) == (d, Trials())
    assert directory.rollback() == a
    assert f"no version that was live before {a}" in run("rollback", own_model, status=1).stderr
    directory.promote(c)
    assert directory.rollback() == a


def test_a_version_has_one_role_at_a_time(own_model, versions):
    directory, (a, b, c, _) = ModelDirectory(own_model), versions
    run("promote", own_model, b, "--shadow")
    assert directory.trials() == Trials(shadow=b)
    run("promote", own_model, b, "--share", 0.05)
    directory.try_out(c, as_shadow=True)
    assert (directory.live(), directory.trials()) == (a, Trials(b, 0.05, c))
    listed = run("versions", own_model).stdout.splitlines()
    assert [line.rpartition("  ")[2] for line in listed[1:3]] == ["(canary, 5%)", "(shadow)"]
    run("promote", own_model, c, "--share", 0)
    directory.promote(b)
    assert directory.trials() == Trials()
    assert directory.rollback() == a
    assert directory.trials() == Trials()


def test_trials_that_make_no_sense_are_refused(own_model, versions):
    directory, (a, b, c, d) = ModelDirectory(own_model), versions
    directory.try_out(b, share=0.1)
    damage(own_model / d, "truncated")
    for version, share, cause in [
        (a, 0.1, "is the live version"),
        (c, 5, "from 0 to 1"),
        (c, float("nan"), "from 0 to 1"),
        (c, 0, f"the canary is {b}"),
        (d, 0.1, "checksum"),
        ("other", 0.1, "no version"),
    ]:
        with pytest.raises((BundleError, ConfigError), match=cause):
            directory.try_out(version, share)
    assert directory.trials() == Trials(b, 0.1)


def test_pruning_spares_the_canary_the_shadow_and_a_pinned_version(own_model, versions):
    directory, (a, b, c, d) = ModelDirectory(own_model), versions
    stale, newest = add_version(own_model), add_version(own_model)
    (own_model / f"PINNED-{stale}").write_text("1700000000")
    directory.try_out(b, share=0.1)
    directory.try_out(c, as_shadow=True)
    with Server(own_model, "--version", d) as server:
        directory.prune(keep=1)
        assert directory.versions() == [a, b, c, d, newest]
        assert server.rank({"candidates": [{}]})["version"] == d
        assert server.metric("model_info") == 1
    assert (
        "no version 'other'"
        in run("serve", own_model, "--version", "other", "--port", 0, status=1).stderr
    )
