"""Finding pretrained weights. Missing weights are an error, never a random start."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from fedmed.protocol.errors import ErrorCode, FedmedError

WEIGHTS_FILE = "model.safetensors"


def find_weights(source: str, offline_folder: Path | None = None) -> Path:
    """The weights of a local folder or a Hugging Face repository. Cached weights open no connection."""
    for folder in (*([offline_folder / source] if offline_folder else []), Path(source)):
        if (folder / WEIGHTS_FILE).is_file():
            return folder / WEIGHTS_FILE
    try:
        cached = try_to_load_from_cache(source, WEIGHTS_FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, WEIGHTS_FILE))
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        place = (
            f"in {offline_folder / source}" if offline_folder else "in a folder, and name that in the study"
        )
        raise FedmedError(
            f"The pretrained weights '{source}' are not on this machine and could not be downloaded from "
            f"huggingface.co ({type(error).__name__}). Check the name and the connection, or put their "
            f"{WEIGHTS_FILE} {place}.",
            ErrorCode.PRETRAINED_WEIGHTS,
        ) from error
