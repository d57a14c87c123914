"""Which files are tables."""

from pathlib import Path

from lightning_rl.core.errors import UsageError

CSV, PARQUET = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def looks_like_table(path: Path) -> bool:
    if path.is_dir():
        return any(_is_member(x, path) for x in path.iterdir())
    return path.suffix.lower() in (*CSV, *PARQUET, *_WORKBOOKS)


def table_files(path: Path) -> list[Path]:
    """Return the file itself, or those in a folder and below it."""
    if not path.exists():
        raise UsageError("There is no such file or folder.")
    if path.is_dir():
        if files := sorted(x for x in path.rglob("*") if _is_member(x, path)):
            return files
        raise UsageError("The folder has no .csv or .parquet file.")
    if path.suffix.lower() not in (*CSV, *PARQUET):
        raise UsageError("A table must be a .csv or a .parquet file. Save it as one.")
    return [path]


def _is_member(path: Path, folder: Path) -> bool:
    """Programs leave hidden files and locks beside a table, and people leave notes as .txt."""
    is_hidden = any(x.startswith((".", "_", "~")) for x in path.relative_to(folder).parts)
    return path.suffix.lower() in {*CSV, *PARQUET} - {".txt"} and path.is_file() and not is_hidden
