"""The toolkit for processors: decode, check, resize and encode audio, images and video.

A function that takes a file's content also takes its name, and raises `Reject` with it for a bad file.
"""

from .audio import check_audio, decode_audio
from .audio_encoding import as_flac, as_wav
from .decoded import as_media, decoded_audio, decoded_image, flac_of, pixels_of, samples_of
from .images import (
    IMAGE_SUFFIXES,
    checked_size,
    decode_image,
    encode_image,
    image_size,
    inspect_image,
    is_animated,
    stated_size,
    stored_pixels,
)
from .model_inputs import processor_ids
from .segments import AUDIO_SUFFIXES, clip_of, likely_seconds, listed_seconds, segment
from .shrinking import fit_to_tokens, shrunk_size
from .tracks import tracks_of
from .video import VIDEO_SUFFIXES, read_video
from .video_clips import likely_video_seconds, video_clip
from .video_cutting import cut_clips
from .video_pictures import PictureMaker
from .video_sampling import Sampling, frames_feature, sample_clips, stored_frames
from .video_takers import Frames
from .video_timeline import Timeline

__all__ = [
    "AUDIO_SUFFIXES",
    "IMAGE_SUFFIXES",
    "VIDEO_SUFFIXES",
    "Frames",
    "PictureMaker",
    "Sampling",
    "Timeline",
    "as_flac",
    "as_media",
    "as_wav",
    "check_audio",
    "checked_size",
    "clip_of",
    "cut_clips",
    "decode_audio",
    "decode_image",
    "decoded_audio",
    "decoded_image",
    "encode_image",
    "fit_to_tokens",
    "flac_of",
    "frames_feature",
    "image_size",
    "inspect_image",
    "is_animated",
    "likely_seconds",
    "likely_video_seconds",
    "listed_seconds",
    "pixels_of",
    "processor_ids",
    "read_video",
    "sample_clips",
    "samples_of",
    "segment",
    "shrunk_size",
    "stated_size",
    "stored_frames",
    "stored_pixels",
    "tracks_of",
    "video_clip",
]
