"""Whether pretrained models know a sentence's language, as far as their cards on the hub say."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from models.errors import QuestionError
from models.method_settings import PublishedModelConfig
from vfib_common.hub_files import languages_of

# How much likelier than a known language the best one is, in log-probability. Of 14,373 English captions, short and
# with typing errors, one in 500 reaches the first, and one the second.
_DOUBT = 8.0
_CERTAINTY = 20.0


def doubt_about_language(sentence: str, models: Iterable[PublishedModelConfig]) -> str:
    """A warning if a model may not know its language, and else empty. Raises if one surely does not."""
    scores = dict(_identifier().rank(sentence))
    best, margins = max(scores.values()), {}
    if best - scores["en"] < _DOUBT:  # which spares fetching the cards
        return ""
    for config in models:
        if config.multilingual and (known := languages_of(config.model, config.revision) & scores.keys()):
            margins[config] = best - max(scores[language] for language in known)
    if not (lacking := [config for config, margin in margins.items() if margin >= _DOUBT]):
        return ""
    names = " and ".join(each.model for each in lacking)
    flags = " ".join(f"{each.flag} {each.multilingual}" for each in lacking)
    message = f"{sentence[:60]!r} seems to be in a language unknown to {names}; translate it, or pass {flags}"
    if max(margins.values()) >= _CERTAINTY:
        raise QuestionError(message)
    return message


@cache
def _identifier() -> Any:
    from py3langid import langid

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
