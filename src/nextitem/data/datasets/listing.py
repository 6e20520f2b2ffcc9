"""Which datasets there are, and which of them are at hand."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from nextitem.core.tables import data_frame
from nextitem.data.datasets.known import DATASETS
from nextitem.data.datasets.names import dataset_named
from nextitem.data.datasets.store import Dataset

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class DatasetInfo:
    name: str
    summary: str
    credit: str
    terms: str
    status: str  # "ready", "not downloaded" or "wrong checksum"
    folder: str
    files: list[dict[str, str | None]]  # the path, url and sha256 of each that can be downloaded

    def describe(self, in_full: bool) -> str:
        lines = [f"{self.name}: {self.summary}.", f"Credit: {self.credit}.", f"Terms: {self.terms}."]
        lines.append(f"Status: {self.status} ({self.folder}).")
        if in_full:
            lines += ["{path}: {url}\n    sha256 {sha256}".format_map(file) for file in self.files]
        return "\n  ".join(lines)

    def __repr__(self) -> str:
        return self.describe(in_full=True)


class Datasets(list[DatasetInfo]):
    def to_dict(self) -> dict[str, Any]:
        return {"datasets": list(map(asdict, self))}

    def to_frame(self) -> "pd.DataFrame":
        return data_frame(self.to_dict()["datasets"])

    def __repr__(self) -> str:
        return "\n\n".join(dataset.describe(in_full=len(self) == 1) for dataset in self)


def datasets(*names: str, download: bool = False) -> Datasets:
    """The named datasets, or all of them. `download` first fetches those that are not at hand."""
    chosen = [dataset_named(name) for name in names or DATASETS]
    for dataset in chosen if download else []:
        dataset.fetch()
    return Datasets(map(_describe, chosen))


def _describe(dataset: Dataset) -> DatasetInfo:
    status, folder = "not downloaded", dataset.folders[-1]
    if found := dataset.find():
        edition, folder = found
        status = "ready" if all(file.matches(folder / file.path) for file in edition.files) else "wrong checksum"
    files = [{"path": file.path, "url": file.url, "sha256": file.checksum} for file in dataset.editions[-1].files]
    return DatasetInfo(dataset.name, dataset.summary, dataset.credit, dataset.terms, status, str(folder), files)
