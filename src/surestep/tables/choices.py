"""The words that users choose among. `--help` lists them, so this module imports nothing heavy."""

from enum import StrEnum, auto


class Loss(StrEnum):
    SQUARED_ERROR = auto()
    ABSOLUTE_ERROR = auto()
    QUANTILE = auto()
    HUBER = auto()
    EPSILON_INSENSITIVE = auto()
    SQUARED_EPSILON_INSENSITIVE = auto()
    LOG_LOSS = auto()
    HINGE = auto()
    SQUARED_HINGE = auto()

    @property
    def classifies(self) -> bool:
        return self in (Loss.LOG_LOSS, Loss.HINGE, Loss.SQUARED_HINGE)

    @property
    def has_epsilon(self) -> bool:
        return self in (Loss.HUBER, Loss.EPSILON_INSENSITIVE, Loss.SQUARED_EPSILON_INSENSITIVE)


class DecimalMark(StrEnum):
    POINT = auto()
    COMMA = auto()


class DateOrder(StrEnum):
    DMY = auto()
    MDY = auto()
    YMD = auto()
