"""Tiny CTC checkpoints with no tokenizer, as XLS-R has none, and corpora for them."""

import csv
import io

from .peers import transformers
from .speech import sound_file, tone, write_files

_LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
_WAVEFORM = {**_LAYERS, "conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}


def checkpoint(folder, model_type="wav2vec2", **settings):
    if model_type == "wav2vec2-bert":
        extractor, sizes = transformers.SeamlessM4TFeatureExtractor(padding_value=1), _LAYERS
    elif model_type == "parakeet_ctc":
        extractor = transformers.ParakeetFeatureExtractor()
        sizes = {"encoder_config": {**_LAYERS, "subsampling_conv_channels": 4}}
    else:
        extractor, sizes = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True), _WAVEFORM
    settings = {"vocab_size": 32, "pad_token_id": 0, "ctc_zero_infinity": False, **sizes, **settings}
    config = transformers.AutoConfig.for_model(model_type, **settings)
    transformers.set_seed(0)
    transformers.AutoModelForCTC.from_config(config).save_pretrained(folder)
    extractor.save_pretrained(folder)
    return folder


def corpus(folder, **splits):
    """Each split is a list of texts, or of a text and its clip's seconds."""
    for split, rows in splits.items():
        table = csv.writer(lines := io.StringIO())
        table.writerow(["audio", "text"])
        for number, row in enumerate(rows):
            text, seconds = (row, 1) if isinstance(row, str) else row
            write_files(folder, {f"{split}{number}.wav": sound_file(tone(seconds, pitch=200 + 30 * number))})
            table.writerow([f"{split}{number}.wav", text])
        write_files(folder, {f"{split}.csv": lines.getvalue()})
    return folder
