"""With --eval-bleu, fairseq saves n-gram counts as NumPy arrays, which `torch.load` refuses since 2.6.

Such a run can neither resume nor translate. Each validation counts afresh, so the counts can be left out.
"""

from typing import Any

from fairseq.logging.meters import MetersDict

from uid_fairseq.plugin.fixes.patch import around


@around(MetersDict, "state_dict")
def state_dict(original: Any, meters: MetersDict) -> list[tuple[Any, ...]]:
    return [(priority, name, *rest) for priority, name, *rest in original(meters) if "_bleu_" not in name]
