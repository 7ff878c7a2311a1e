"""A fit that says what it is doing."""

from surestep._cli.output.progress import show_progress
from surestep._cli.output.terminal import tell
from surestep._core import counted, quoted
from surestep._encoding.dataset import Dataset
from surestep._statistics.estimation import estimator_for
from surestep._statistics.fitting import TableFit, fit_dataset
from surestep._statistics.settings import Settings


def train(dataset: Dataset, settings: Settings) -> TableFit:
    rows, classes = dataset.training, dataset.target.classes
    estimator = estimator_for(dataset, settings)

    subject = quoted(dataset.target_name) if dataset.target_name else "the label"
    holds = counted(len(classes), "class", "classes") if classes else "numbers"
    reason = "" if settings.stated_loss else f", since {subject} holds {holds} (--loss changes it)"
    size = f"{counted(rows.count(), 'row')} and {counted(rows.matrix.shape[1], 'term')}"
    if rows.ranks.count > 1:
        size += f" on {rows.ranks.count} ranks"
    tell(f"Fitting {size} with {estimator.loss}{reason}.")

    are_apart = classes and len(classes) > 2 and estimator.loss != "multinomial"
    with show_progress(len(classes if classes and are_apart else settings.quantiles)) as callback:
        result = fit_dataset(dataset, estimator, settings, callback)
    for doubt in result.report.warnings:
        tell(f"Warning: {doubt}")
    return result
