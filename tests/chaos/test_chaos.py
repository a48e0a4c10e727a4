from tests.chaos.fleet import FAULTS
from tests.chaos.run import run
from tests.support.faulty_worker import STATE_AFTER_OUTPUTS


def kill_between_outputs_and_state(fleet):
    fleet.kill_in_commit(STATE_AFTER_OUTPUTS)


def test_every_output_comes_exactly_once_under_every_fault(tmp_path):
    verdict = run([*FAULTS.values(), kill_between_outputs_and_state], tmp_path, seed=1)
    assert verdict.exact, verdict
    assert verdict.expected > 500
    assert verdict.events > 500
    assert verdict.aborted > 0, "no fault met an open transaction"


def test_without_transactions_the_same_check_finds_duplicates(tmp_path):
    verdict = run([kill_between_outputs_and_state] * 2, tmp_path, seed=1, transactions=False)
    assert verdict.twice > 0, verdict
    assert not verdict.exact
