"""A long run keeps a bounded number of rows, and loses no sample from its sums."""

from vdsoscope.commands.top.charges import Charges
from vdsoscope.commands.top.sampler import Update, sample_rate
from vdsoscope.commands.top.tally import MOST_ENDED, Tally


def test_processes_that_come_and_go_under_ever_new_names():
    tally, many = Tally(), 10 * MOST_ENDED
    for n in range(many):
        hidden = 50 if n == 7 else 1
        update = Update(n, n % 100, f"job-{n}", 60, 0, 0, True, {})
        tally.add(update, Charges({("time",): hidden}, {}, False))
    processes, names = tally.rows()
    assert (len(processes), len(names)) == (MOST_ENDED, MOST_ENDED + 1)
    assert processes[0].command == "job-7"
    assert sum(row.processes for row in names) == many
    assert sum(row.samples for row in names) == tally.samples == 60 * many
    assert sum(row.hidden for row in names) == many + 49


def test_many_cpus_are_sampled_less_often():
    assert sample_rate(256) * 256 <= 16_000
    assert sample_rate(4096) > 0
