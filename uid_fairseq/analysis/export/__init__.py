"""A checkpoint for `transformers`: `network` and `tokenizer` convert its halves, and `folder` writes them."""

from uid_fairseq.analysis.export.folder import Exported, export

__all__ = ["Exported", "export"]
