"""The variables of a sheet that quality checks compare the samples with, whether or not the job uses them."""

from itertools import islice

import numpy as np
import pyarrow as pa

from countwise_analyses.shared.samples import SampleSelection
from countwise_engine.arrays import Indices
from countwise_engine.design.variables import is_likely_continuous, parse_number
from countwise_formats.stored.sheet import is_missing

_MAX_VARIABLES = 50


def read_sheet_variables(selection: SampleSelection) -> dict[str, pa.Array]:
    """Return up to 50 columns of the sheet that vary and aren't ids: measurements as floats, and others as strings.

    A missing value is null. No column is rejected for its values.
    """
    columns = selection.encoded_annotations.items()
    parsed = ((name, _parse_column(levels, codes, selection.ids)) for name, (levels, codes) in columns)
    return dict(islice(((name, values) for name, values in parsed if values is not None), _MAX_VARIABLES))


def _parse_column(levels: list[str], codes: Indices, sample_ids: list[str]) -> pa.Array | None:
    if levels == sample_ids:
        return None
    is_missing_level = np.array([is_missing(level) for level in levels])
    present_codes, level_count = codes[~is_missing_level[codes]], np.count_nonzero(~is_missing_level)
    if level_count < 2:
        return None
    numbers = np.array([parse_number(level) for level in levels])
    if level_count > 2 and not np.isnan(numbers[present_codes]).any() and is_likely_continuous(numbers[present_codes]):
        return pa.array(numbers, mask=is_missing_level).take(codes)
    return pa.array(levels, mask=is_missing_level).take(codes) if level_count < len(present_codes) else None
