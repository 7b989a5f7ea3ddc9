"""`--lr-scheduler uid_linear`: warm up, then fall in a line to zero at the end of `--max-epoch`."""

from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from uid_fairseq.errors import UserError


@dataclass
class LinearScheduleConfig(FairseqDataclass):
    warmup_updates: int = field(default=0, metadata={"help": "raise the learning rate over so many updates"})
    weight_decay_updates: int = field(
        default=0, metadata={"help": "in a longer epoch, spread the weight decay of so many updates over it"}
    )
    lr: Any = II("optimization.lr")
    max_epoch: int = II("optimization.max_epoch")


@register_lr_scheduler("uid_linear", dataclass=LinearScheduleConfig)
class LinearSchedule(FairseqLRScheduler):
    """fairseq's own linear decay needs the number of updates, which a preset cannot know.

    This one holds the rate through the first epoch, and so learns how long an epoch is.
    """

    def __init__(self, cfg: LinearScheduleConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if cfg.max_epoch < 1:
            raise UserError("--lr-scheduler uid_linear needs --max-epoch")
        self.updates = 0
        self.decayed = getattr(optimizer, "fp32_optimizer", optimizer)  # --fp16's wrapper hides some groups
        self.weight_decays = [group.get("weight_decay", 0) for group in self.decayed.param_groups]
        self.first_epoch = self.epoch_updates = 0  # until they are known

    def step_begin_epoch(self, epoch: int) -> None:
        self.first_epoch = self.first_epoch or epoch
        if epoch > self.first_epoch:
            self.epoch_updates = self.epoch_updates or self.updates

    def step_update(self, num_updates: int) -> float:
        self.updates = num_updates
        share = min(1, (num_updates + 1) / (self.cfg.warmup_updates + 1))
        decaying = self.epoch_updates * (self.cfg.max_epoch - self.first_epoch)
        if decaying > 0:
            share *= max(0, decaying + self.epoch_updates - num_updates) / decaying
        self.optimizer.set_lr(share * self.cfg.lr[0])
        if self.cfg.weight_decay_updates > 0:
            # At the rate that suits a small text, a large one's start is forgotten before its end.
            scale = min(1, self.cfg.weight_decay_updates / (self.epoch_updates or num_updates + 1))
            for group, decay in zip(self.decayed.param_groups, self.weight_decays, strict=True):
                group["weight_decay"] = scale * decay
        return self.optimizer.get_lr()

    def state_dict(self) -> dict[str, int]:
        return {"first_epoch": self.first_epoch, "epoch_updates": self.epoch_updates}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.first_epoch, self.epoch_updates = state_dict["first_epoch"], state_dict["epoch_updates"]
