"""Say a change to any text file as `find_text` edits of whole lines."""

from difflib import SequenceMatcher

from patcher.authoring.trial import Keys, Trial

_CONTEXTS = (0, 1, 2, 4, 8)


def text_edits(trial: Trial) -> list[Keys] | None:
    """The edits with the fewest lines of context that make them all unique, if any do."""
    old, new = trial.old.lines, trial.new.lines
    for context in _CONTEXTS:
        edits: list[Keys] = [
            {
                "find_text": "".join(old[group[0][1] : group[-1][2]]),
                "replace": "".join(new[group[0][3] : group[-1][4]]),
            }
            for group in SequenceMatcher(None, old, new).get_grouped_opcodes(context)
        ]
        if all(keys["find_text"] and _is_text(keys) and trial.fits(keys) for keys in edits):
            return edits
    return None


def _is_text(keys: Keys) -> bool:
    """Bytes that are not UTF-8 are read as surrogates, which TOML cannot hold."""
    return not any("\ud800" <= char <= "\udfff" for text in keys.values() for char in str(text))
