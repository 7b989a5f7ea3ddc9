"""fairseq does not save its --patience count, and looks at its limits only after an update.

So a resumed run stops later than an unbroken one, and a finished run trains on when called again.
"""

import logging
import sys
from typing import Any

from fairseq import checkpoint_utils
from fairseq.trainer import Trainer

from uid_fairseq.plugin.fixes.patch import around

logger = logging.getLogger(__name__)
STATE_KEY = "uid_patience"


def _patience() -> dict[str, Any]:
    """The count lives in attributes of a function, in a module that `python -m` calls __main__."""
    for name in ("fairseq_cli.train", "__main__"):  # a spawned rank has both, and runs the first
        if hasattr(sys.modules.get(name), "should_stop_early"):
            return vars(sys.modules[name].should_stop_early)
    return {}


@around(Trainer, "state_dict")
def state_dict(original: Any, trainer: Trainer) -> dict[str, Any]:
    state = original(trainer)
    state["extra_state"][STATE_KEY] = dict(_patience())
    return state


@around(checkpoint_utils, "load_checkpoint")
def load_checkpoint(original: Any, cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
    extra_state, iterator = original(cfg, trainer, **kwargs)
    updates = trainer.get_num_updates()  # 0 in a new run, and after any reset of the optimiser
    patience = _patience()
    patience.clear()
    if updates and not cfg.reset_meters:
        patience.update(extra_state.get(STATE_KEY, {}))
    limits = trainer.cfg.optimization
    if 0 < limits.max_update <= updates or 0 < cfg.patience <= patience.get("num_runs", 0):
        logger.info("this run has finished; raise --max-update or --patience to train on")
        limits.max_epoch = -1  # fairseq-train reads this next, and then runs no epoch
    return extra_state, iterator
