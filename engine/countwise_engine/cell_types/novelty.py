"""Detect cells of a type that the reference lacks, from the pooled counts of their neighborhoods.

An unknown type expresses genes that its best-matching profile doesn't predict, and it differs from the average type in
another direction than that profile does. A known type that responds to a treatment has only the first property, and a
known type on another platform has little of either once the profiles are adapted.
"""

import numpy as np

from countwise_engine.arrays import Floats, Singles
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.parallel import map_chunks

_EXCESS_FOLD = 3  # A gene's counts beyond this multiple of the expected counts are unexplained.
_MIN_BASELINE_EXCESS, _MAX_BASELINE_EXCESS = 0.002, 0.02  # fractions of a neighborhood's damped counts
_RELATIVE_LIMIT, _ABSOLUTE_LIMIT = 0.3, 0.45  # flag about 5% of the cells of known types on another platform
_FRACTION_OFFSET = 1e-4  # keeps the square root from amplifying the noise in low-count genes
_CHUNK_SIZE = 32  # neighborhoods, whose temporary arrays fit in cache


def compute_novelty(
    pooled: Singles, type_fractions: Singles, adapted_profiles: Floats, profiles: Floats, type_totals: Floats
) -> Floats:
    """Return the novelty of each neighborhood; a value over 1 means an unknown type.

    `pooled` (neighborhoods, genes) holds damped counts, and `type_fractions` (neighborhoods, types) the cells' mean
    probabilities. `adapted_profiles` and the reference's own `profiles` are (types, genes), and `type_totals` (types,).
    """
    reference_totals = type_fractions @ type_totals
    stacked_profiles = np.stack([adapted_profiles, profiles], dtype=np.float32)
    origins = _compute_roots(stacked_profiles.mean(axis=1))
    statistics = np.empty((len(pooled), 3))

    def compare_chunk(start: int, stop: int) -> Floats:
        chunk, root_sums = slice(start, stop), np.zeros(pooled.shape[1])
        expected = type_fractions[chunk] @ stacked_profiles
        _compare_with_profiles(pooled[chunk], expected, origins, reference_totals[chunk], statistics[chunk], root_sums)
        return root_sums

    root_sums = map_chunks(compare_chunk, len(pooled), _CHUNK_SIZE)
    excess, adapted_distances, unadapted_distances = statistics.T
    baseline = min(float(np.median(excess)) + _MIN_BASELINE_EXCESS, _MAX_BASELINE_EXCESS)
    relative_novelty = np.sqrt(excess / baseline) * adapted_distances

    # If the cells cover few types, a platform effect can't be told from a new type, and adaptation may have fitted the
    # profiles to one. The reference's own profiles then decide.
    mean_squares = type_fractions.mean(axis=0, dtype=float) @ profiles + _FRACTION_OFFSET
    root_variances = mean_squares - np.square(np.sum(root_sums, axis=0) / len(pooled))
    coverage = root_variances.sum() / (_compute_roots(profiles).var(axis=0).sum() + 1e-12)
    absolute_novelty = np.clip(1 - coverage, 0, 1) * unadapted_distances
    return np.maximum(relative_novelty / _RELATIVE_LIMIT, absolute_novelty / _ABSOLUTE_LIMIT)


def _compute_roots(fractions: Floats | Singles) -> Singles:
    return np.sqrt(fractions + _FRACTION_OFFSET, dtype=np.float32)


@kernel
def _compare_with_profiles(
    pooled: Singles,
    expected: Singles,
    origins: Singles,
    reference_totals: Floats,
    statistics: Floats,
    root_sums: Floats,
) -> None:
    """Compare `pooled` (neighborhoods, genes) with its adapted and unadapted `expected` fractions (2, that shape).

    Each row of `statistics` gets the fraction of the counts that the adapted profile doesn't explain, and the two
    cosine distances between the observed and the expected deviations from `origins` (2, genes), on the square-root
    scale. `root_sums` (genes,) accumulates the roots of the unadapted fractions.
    """
    n_genes, offset, zero = pooled.shape[1], np.float32(_FRACTION_OFFSET), np.float32(0)
    roots = np.empty(n_genes, np.float32)
    for row in range(len(pooled)):
        total = excess = zero
        for gene in range(n_genes):
            total += pooled[row, gene]
        scale = np.float32(1 / max(float(total), 1.0))
        # The variance of a difference includes the sampling noise of the reference's profile.
        variance_scale = np.float32(scale + 1 / reference_totals[row])
        for gene in range(n_genes):
            fraction, limit = scale * pooled[row, gene], np.float32(_EXCESS_FOLD) * expected[0, row, gene]
            excess += max(fraction - limit - np.sqrt(limit * variance_scale + scale * scale), zero)
            roots[gene] = np.sqrt(fraction + offset)
            root_sums[gene] += np.sqrt(expected[1, row, gene] + offset)
        statistics[row, 0] = excess
        for version in range(2):
            product = observed_norm = expected_norm = zero
            for gene in range(n_genes):
                observed_deviation = roots[gene] - origins[version, gene]
                expected_deviation = np.sqrt(expected[version, row, gene] + offset) - origins[version, gene]
                product += observed_deviation * expected_deviation
                observed_norm += observed_deviation * observed_deviation
                expected_norm += expected_deviation * expected_deviation
            statistics[row, 1 + version] = 1 - product / np.sqrt(observed_norm * expected_norm + 1e-20)
