"""From a dataset to a model that an analyst can report. The command and `surestep.fit` share it."""
