"""What the data set is: annotation readers, the clip index, blanks and the demo set."""

from manifests.config import BlanksConfig, DataConfig
from manifests.errors import DataError
from vfib_moves import keep_old_paths

__all__ = ["BlanksConfig", "DataConfig", "DataError"]

keep_old_paths(__name__)
