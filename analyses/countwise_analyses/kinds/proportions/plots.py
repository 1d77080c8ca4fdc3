"""The plots of a `proportions` job."""

import numpy as np
import pyarrow.compute as pc

from countwise_analyses.kinds.proportions.summary import ProportionsResult
from countwise_analyses.reporting.chart import FULL_WIDTH, Chart
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import Plot
from countwise_analyses.reporting.formatting import truncate_text
from countwise_analyses.reporting.groups import Groups
from countwise_analyses.reporting.labels import label_columns
from countwise_analyses.reporting.legends import add_side_legends
from countwise_analyses.shared.de.contrast_options import ContrastOptions, find_contrast
from countwise_formats.stored.matrix import SAMPLE_ANNOTATION


def plot_proportions(result: ProportionsResult, options: ContrastOptions) -> Chart:
    """Plot each type's percentage of every sample's cells, colored by the variable that the contrast compares."""
    contrast, samples = find_contrast(result.summary, options.contrast), result.read_table("samples")
    variable = SAMPLE_ANNOTATION if contrast.variables[0] == "sample" else contrast.variables[0]
    tests, groups = result.read_table(contrast.table), Groups.from_column(samples[variable])
    is_significant = pc.less_equal(tests["padj"], result.spec.alpha).to_pylist()
    cell_types, sample_ids = tests["cell_type"].to_pylist(), samples["sample"].to_pylist()

    (proportions,) = get_float_columns(result.read_table("proportions"), "proportion")
    type_indices, sample_indices = np.divmod(np.arange(len(proportions)), len(sample_ids))
    offsets = (groups.codes + 0.5 + groups.compute_jitter()) / len(groups.levels) - 0.5
    x, y = type_indices + 0.75 * offsets[sample_indices], 100 * proportions
    caption = "Each point is one type in one sample, on a square-root scale. An asterisk marks a significant type."
    chart = Chart("Cell type proportions", caption, "", "% of the sample's cells", width=FULL_WIDTH, height=360)
    chart.set_margins(left=60, bottom=110)
    add_side_legends(chart, {contrast.variables[0]: groups.make_legend_entries()})
    chart.draw_samples(x, np.sqrt(y), c=groups.member_colors[sample_indices], clip_on=False)
    ticks = [tick for tick in (0, 1, 5, 10, 20, 40, 60, 80, 100) if tick <= 1.1 * y.max()]
    chart.axes.set_yticks(np.sqrt(ticks), list(map(str, ticks)))
    label_columns(chart, [name + " *" * bool(flag) for name, flag in zip(cell_types, is_significant, strict=True)])

    def format_tooltip(row: int) -> str:
        names = sample_ids[sample_indices[row]], cell_types[type_indices[row]]
        return f"{truncate_text(names[0], 60)}\n{truncate_text(names[1], 60)}: {y[row]:.1f}%"

    chart.set_hover_targets(x, np.sqrt(y), format_tooltip)
    return chart


PLOTS = {"proportions": Plot(plot_proportions, ContrastOptions)}
