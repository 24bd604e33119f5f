from itertools import pairwise

import pytest

from cuepool._gates.outages.probes import ProbeSchedule


def probes_within(seconds, **options):
    schedule, times = ProbeSchedule(1000, **options), []
    while schedule.due <= 1000 + seconds:
        times.append(schedule.due - 1000)
        schedule.sent(schedule.due, is_fresh=True)
    return times


@pytest.mark.parametrize(
    "options", [{"first_gap": 0.5}, {"first_gap": 0}, {"first_gap": 0.1}, {"first_gap": 60}]
)
def test_probes_are_few_and_yet_one_follows_soon_after_an_outage_of_any_length(options):
    assert len(probes_within(600, **options)) <= 100
    # At worst, an outage ends just after a probe.
    for ended, probed in pairwise([0, *probes_within(86_400, **options)]):
        assert probed - ended < 1 + ended / 10


def test_a_short_first_gap_doubles():
    assert probes_within(1, first_gap=0.1) == pytest.approx([0.1, 0.3, 0.7])
