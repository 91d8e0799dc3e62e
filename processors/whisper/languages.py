"""Whisper's language codes, by the names and locales that corpora use, and the models that have none."""

import re
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

# The multilingual vocabularies have one token more before their special tokens.
_ENGLISH_ONLY_END, _ENGLISH_ONLY_SIZE = 50256, 51864

# Importing these from transformers would double the time of a small build. A test holds the two equal.
_NAMES = """
af=afrikaans am=amharic ar=arabic as=assamese az=azerbaijani ba=bashkir be=belarusian bg=bulgarian
bn=bengali bo=tibetan br=breton bs=bosnian ca=catalan,valencian cs=czech cy=welsh da=danish de=german
el=greek en=english es=castilian,spanish et=estonian eu=basque fa=persian fi=finnish fo=faroese fr=french
gl=galician gu=gujarati ha=hausa haw=hawaiian he=hebrew hi=hindi hr=croatian ht=haitian,haitian-creole
hu=hungarian hy=armenian id=indonesian is=icelandic it=italian ja=japanese jw=javanese ka=georgian kk=kazakh
km=khmer kn=kannada ko=korean la=latin lb=letzeburgesch,luxembourgish ln=lingala lo=lao lt=lithuanian
lv=latvian mg=malagasy mi=maori mk=macedonian ml=malayalam mn=mongolian mr=marathi ms=malay mt=maltese
my=burmese,myanmar ne=nepali nl=dutch,flemish nn=nynorsk no=norwegian oc=occitan pa=panjabi,punjabi
pl=polish ps=pashto,pushto pt=portuguese ro=moldavian,moldovan,romanian ru=russian sa=sanskrit sd=sindhi
si=sinhala,sinhalese sk=slovak sl=slovenian sn=shona so=somali sq=albanian sr=serbian su=sundanese
sv=swedish sw=swahili ta=tamil te=telugu tg=tajik th=thai tk=turkmen tl=tagalog tr=turkish tt=tatar
uk=ukrainian ur=urdu uz=uzbek vi=vietnamese yi=yiddish yo=yoruba yue=cantonese zh=chinese,mandarin
"""
_CODE_OF = {
    name: code for code, names in (entry.split("=") for entry in _NAMES.split()) for name in names.split(",")
}
# Standard codes that Whisper spells otherwise.
_CODE_OF |= {"cmn": "zh", "fil": "tl", "in": "id", "iw": "he", "jv": "jw", "nb": "no"}


def language_code(language: str) -> str:
    """The code for `Hindi`, `hi` or `zh-CN`. Whether a model has it is for its tokenizer to say."""
    name = re.sub(r"[\s_]+", "-", language.strip().lower())
    without_region = name.partition("-")[0]
    return _CODE_OF.get(name) or _CODE_OF.get(without_region, without_region)


def is_english_only(tokenizer: Tokenizer, config: Mapping[str, Any]) -> bool:
    """Such a tokenizer has the language and task tokens too, but its model was trained with neither.

    `config` alone cannot tell: a processor is saved without one, and a fine-tune may have added tokens.
    """
    end = tokenizer.token_to_id("<|endoftext|>")
    return end == _ENGLISH_ONLY_END or config.get("vocab_size") == _ENGLISH_ONLY_SIZE
