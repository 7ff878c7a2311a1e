"""`surestep evaluate`."""

from surestep._cli.options import AsJson, FileOptions, ModelFile, NewRows, Plot, check_plot


def evaluate(
    model_file: ModelFile,
    file: NewRows,
    reading: FileOptions,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Score a saved model on new rows, with its calibration, lift and coverage."""
    check_plot(plot, model_file, file)

    from surestep._cli.output.report import save_plot, show_result
    from surestep._model.evaluation import Evaluation
    from surestep._model.file import load_model

    evaluation = Evaluation(load_model(model_file), file, reading.reading())
    show_result(evaluation.as_data() if as_json else evaluation, evaluation.notes)
    if plot:
        save_plot(evaluation.plot(), plot)
