"""Surprisal against human reading times: `read_table` gives the words, and `judge` the models' results.

The regression itself is in `predictive_power`.
"""

from uid_fairseq.analysis.reading_times.judging import Judgement, judge
from uid_fairseq.analysis.reading_times.table import Layout, ReadingTable, read_table

__all__ = ["Judgement", "Layout", "ReadingTable", "judge", "read_table"]
