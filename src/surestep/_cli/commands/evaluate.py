"""`surestep evaluate`."""

from surestep._cli.options import AsJson, FileOptions, ModelFile, NewRows, Plot
from surestep._cli.output.terminal import tell
from surestep._core.files import check_outputs, check_plot_name


def evaluate(
    model_file: ModelFile,
    file: NewRows,
    reading: FileOptions,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Score a saved model on new rows, with its calibration, lift and coverage."""
    check_plot_name(plot)
    check_outputs([plot], [model_file, file])

    from surestep._cli.output.report import print_json, save_plot
    from surestep._model.evaluation import Evaluation
    from surestep._model.file import load_model
    from surestep._model.predictions import labelled_rows, new_rows

    model = load_model(model_file)
    with new_rows(model, file, reading.reading()) as source:
        rows, notes = labelled_rows(model, source)
        evaluation = Evaluation(model, rows)
    for note in notes:
        tell(note)
    if as_json:
        print_json(evaluation.as_data())
    else:
        print(evaluation)
    if plot:
        save_plot(evaluation.plot(), plot)
