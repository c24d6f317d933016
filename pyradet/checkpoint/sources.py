"""Weights by path, URL, Hugging Face repository or Detectron2 zoo name. The only code that uses the network."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from ..errors import UserError
from ..files import WriteError, cache_folder, write_bytes

_DETECTRON2 = "detectron2://"
_DETECTRON2_URL = "https://dl.fbaipublicfiles.com/detectron2/"


def resolve(source: str | os.PathLike[str], *, hub_file: str, option: str) -> Path:
    """A local file for `source`, downloaded once if need be.

    Args:
        source: a path, an http(s) URL, `hf://OWNER/REPO[/FILE]`, or `detectron2://NAME`.
        hub_file: the file to take from a repository when `source` names none.
        option: how the user would give a local file instead.
    """
    source = os.fspath(source)
    if source.startswith("hf://"):
        return _from_hub(source.removeprefix("hf://"), hub_file, option)
    if source.startswith(_DETECTRON2):
        source = _zoo_url(source.removeprefix(_DETECTRON2))
    if source.startswith(("http://", "https://")):
        return _from_url(source, option)
    path = Path(source).expanduser()
    if not path.is_file():
        raise UserError(f"{path}: no such weights file. Give a path, a URL or hf://OWNER/REPO as {option}.")
    return path


def _zoo_url(name: str) -> str:
    if name.endswith(".pkl"):
        return _DETECTRON2_URL + name
    from detectron2.model_zoo import get_checkpoint_url

    try:
        return get_checkpoint_url(name)
    except RuntimeError:
        raise UserError(
            f"{name} is not in Detectron2's model zoo. Names look like COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x."
        ) from None


def _unavailable(url: str, error: Exception, option: str) -> UserError:
    cause = (str(error).splitlines() or [type(error).__name__])[0]
    return UserError(f"Could not download {url} ({cause}). Fetch it on another machine and give its path as {option}.")


def _from_hub(name: str, default_file: str, option: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = name.split("/")
    repository = "/".join(parts[:2])
    file = "/".join(parts[2:]) or default_file
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        raise _unavailable(f"https://huggingface.co/{repository}/resolve/main/{file}", error, option) from error


def _from_url(url: str, option: str) -> Path:
    def download() -> bytes:
        from http.client import HTTPException  # slow to import, and a local file does without them
        from urllib.request import urlopen

        try:
            with urlopen(url, timeout=60) as response:
                return response.read()  # raises if the connection ends early
        except (OSError, ValueError, HTTPException) as error:
            raise _unavailable(url, error, option) from error

    return kept(hashlib.sha256(url.encode()).hexdigest()[:16], Path(urlsplit(url).path).suffix, download)


def kept(key: str, suffix: str, make: Callable[[], bytes | memoryview]) -> Path:
    """A file in the cache, made once. Its name ends with its length, by which a truncated copy is known."""
    folder = cache_folder("weights")
    with suppress(OSError):
        for path in folder.glob(f"{key}-*"):
            if path.name == f"{key}-{path.stat().st_size}{suffix}":
                return path
    content = make()
    name = f"{key}-{len(content)}{suffix}"
    try:
        write_bytes(folder / name, content)
    except WriteError:  # a full or read-only cache
        folder = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        write_bytes(folder / name, content)
    return folder / name
