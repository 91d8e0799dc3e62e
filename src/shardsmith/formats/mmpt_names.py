"""What MMPT calls its splits, files and videos."""

from urllib.parse import unquote_to_bytes

from ..errors import ShardsmithError

# The tensors of a shard. That of the features goes by the shard's name alone.
FEATURES, TIMES, TOKENS = "", "startends", "caps_ids"
META = "_meta.pkl"
NO_TOKEN = -1


def mmpt_split(split: str) -> str:
    return "val" if split in ("validation", "valid", "dev") else split


def tensor_file(split: str, shard: int, tensor: str, part: str) -> str:
    """Such as `train_0_data.npy` or `train_0.caps_ids_starts.npy`."""
    return f"{split}_{shard}{'.' if tensor else ''}{tensor}_{part}.npy"


def video_id(key: str) -> str:
    """The name that the engine made this key from. MMPT looks a video up by it."""
    if "%%" in key:
        raise ShardsmithError(
            f"The id that starts with {key[:40]} is too long for the mmpt format. Rename its video."
        )
    return unquote_to_bytes(key.partition("~")[0]).decode(errors="surrogatepass")
