"""Recognize the genes of the mitochondrial genome by symbol or Ensembl id."""

import re
from collections.abc import Iterable

import numpy as np

from countwise_engine.arrays import Mask

# MT-CO1 (human), mt-Co1 (mouse), mt:CoI (fly) and MT.CO1 (R), with an optional genome prefix as in GRCh38_MT-CO1.
_SYMBOL_PATTERN = r"mt[-.:]"
# Ensembl ids of the human protein-coding and rRNA genes, and of all mouse mitochondrial genes.
_HUMAN_ID_PATTERN = r"ENSG00000(198(695|712|727|763|786|804|840|886|888|899|938)|210082|211459|212907|228253)"
_MOUSE_ID_PATTERN = r"ENSMUSG000000(643(3[6-9]|[4-6]\d|7[0-2])|65947)"
_GENE_PATTERN = re.compile(rf"(^|[_|])({_SYMBOL_PATTERN}|{_HUMAN_ID_PATTERN}|{_MOUSE_ID_PATTERN})", re.IGNORECASE)


def is_mitochondrial(names: Iterable[str | None]) -> Mask:
    """Return whether each of `names`, a gene symbol, an Ensembl id or None, denotes a mitochondrial gene."""
    texts = (name.lower() if name else "" for name in names)
    # The substring tests are several times as fast as the pattern, and exclude nearly all symbols.
    return np.array([("mt" in text or "ens" in text) and bool(_GENE_PATTERN.search(text)) for text in texts])
