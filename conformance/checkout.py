"""Checks that a path holds the official suite."""

from pathlib import Path

API_VERSION = "2025.12"
REPOSITORY = "https://github.com/data-apis/array-api-tests"
COMMIT = "55fcc60"


def validated(path: Path) -> Path:
    """Return the absolute path of a checkout, or raise a ValueError that says what it lacks."""
    if not (path / "array_api_tests" / "test_linalg.py").is_file():
        cause = "has no array_api_tests/test_linalg.py" if path.is_dir() else "is not a directory"
        raise ValueError(f"{path} {cause}. Give a checkout of {REPOSITORY}, at commit {COMMIT}.")
    if not (path / "array-api" / "spec" / API_VERSION).is_dir():
        raise ValueError(
            f"the array-api submodule of {path} is missing, or older than {API_VERSION}. "
            f"In that checkout, at commit {COMMIT}, run: git submodule update --init"
        )
    return path.resolve()
