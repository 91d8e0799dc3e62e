from .video_features import VideoFeatures as VideoFeatures
