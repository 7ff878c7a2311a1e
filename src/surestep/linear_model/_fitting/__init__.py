"""The core that `surestep.fit` and the estimators share: from a table and a plan to the fits."""
