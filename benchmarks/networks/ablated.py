"""SureStep's rule without each part that no constant turns off. The tests use these too."""

from surestep._rules.sure_step import SureStepRule


class Undithered(SureStepRule):
    def _dither(self, old, *rest):
        return old


class Trendless(SureStepRule):
    """It takes every change for one that will be undone."""

    def _forget(self, old, *rest):
        return super()._forget(old._replace(trend=0.0), *rest)
