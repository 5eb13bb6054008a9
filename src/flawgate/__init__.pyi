from flawgate.api import Workspace as Workspace
from flawgate.api import load_inspector as load_inspector
from flawgate.api import open_inspection_log as open_inspection_log
from flawgate.artifacts.decision import Publication as Publication
from flawgate.boxes import Box as Box
from flawgate.dataset.import_result import ImportResult as ImportResult
from flawgate.errors import DatasetError as DatasetError
from flawgate.errors import FlawgateError as FlawgateError
from flawgate.errors import ImageError as ImageError
from flawgate.errors import InvalidFrameError as InvalidFrameError
from flawgate.errors import ModelError as ModelError
from flawgate.errors import SettingsError as SettingsError
from flawgate.errors import StageFailedError as StageFailedError
from flawgate.errors import StorageError as StorageError
from flawgate.errors import WorkspaceError as WorkspaceError
from flawgate.inspection.inspector import Inspector as Inspector
from flawgate.inspection.result import InspectionResult as InspectionResult
from flawgate.monitoring.log.reviews import ReviewConflictError as ReviewConflictError
from flawgate.monitoring.log.rows import InspectionNotFoundError as InspectionNotFoundError
from flawgate.monitoring.log.store import InspectionLog as InspectionLog

__version__: str
TELEMETRY_SWITCHES: dict[str, str]
