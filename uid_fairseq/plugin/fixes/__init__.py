"""Repairs to fairseq, which is archived. Nothing outside this folder changes fairseq or NumPy.

Each module names the fault it mends, and applies itself on import.
"""

from uid_fairseq.plugin.fixes import (
    atomic_copies,
    batch_order,
    bf16,
    bleu_meters,
    dropped_blocks,
    dummy_batches,
    early_stopping,
    master_weights,
    messages,
    numpy_compat,
    resume_guard,
    tied_adaptive,
    unpickling,
    user_dir,
)

__all__ = [
    "atomic_copies",
    "batch_order",
    "bf16",
    "bleu_meters",
    "dropped_blocks",
    "dummy_batches",
    "early_stopping",
    "master_weights",
    "messages",
    "numpy_compat",
    "resume_guard",
    "tied_adaptive",
    "unpickling",
    "user_dir",
]
