"""The scores of `detect` that mean something only beside each other."""


class Score:
    """The highest wins. The comments name the other builders' scores that these must lie between."""

    PARQUET_LIST = 66
    # `hf_dataset` gives 65 to Parquet.
    KNOWN_CORPUS = 55
    VIDEO_LIST = 52
    # `speech_table` gives 50 to a list of WebM files.
    CAPTION_LIST = 48
    # `hf_dataset` gives 45 to a metadata.csv.
    METADATA_WITH_MORE = 44
    # `image_folder` gives 40 to ImageNet.
    SPLIT_LISTS = 38
    CAPTIONS_BESIDE = 37
    ANY_FOLDERS = 35
    ANY_TAR = CLASSES_ALSO_IN_FOLDERS = 30
    # `hf_dataset` gives 25 to any folder with Parquet.
    TYPED_LABELS = 24
    # `image_folder` gives 20 to one folder of images.
    IMAGES_ELSEWHERE = 16
    ANY_PAIRS = 8
    """Any clip with a text beside it. A list, a tar or a folder of images may have one too."""
    MAY_BE_TRANSCRIPTS = 7
    VIDEO_CLASSES = FILES_ELSEWHERE = 6
    # `speech_table` gives 5 to any table.
    MAY_BE_SPEECH = 4
    BARE_VIDEOS = 2
    BARELY = 1
