"""TabPFN's repository, whose files only its own package may fetch."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tabfm_sql.models.hub import Repository
from tabfm_sql.runtime.extras import require_extra


@dataclass(frozen=True)
class TabPFNRepository(Repository):
    """The package first asks Prior Labs whether the user's account has accepted the licence."""

    def download(self, file: str, again: bool = False, into: Path | None = None) -> Path:
        assert into is not None
        require_extra("tabpfn")
        with self.downloading(file):
            from huggingface_hub import constants
            from tabpfn.constants import ModelVersion
            from tabpfn.model_loading import download_model

            if constants.HF_HUB_OFFLINE:  # which the package's own requests would ignore
                raise ConnectionError("HF_HUB_OFFLINE is set")
            into.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=into) as folder:  # it never replaces a file that exists
                path = Path(folder) / file
                # One file serves both tasks.
                result = download_model(
                    path, version=ModelVersion.V3_5, which="classifier", model_name=file
                )
                if result != "ok":
                    raise RuntimeError(" ".join(map(str, result)))
                return path.replace(into / file)
