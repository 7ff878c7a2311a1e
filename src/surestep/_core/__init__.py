"""What every layer uses: types, argument checks, errors and ranks."""

from surestep._core.checks import Checked, Schedule, check_choice, check_count, check_number
from surestep._core.errors import InputError, Message, Option, counted, for_command, listed, quoted
from surestep._core.moved import keep_old_modules
from surestep._core.ranks import LostRankError, Ranks
from surestep._core.types import Array, Floats, Mask, Value
