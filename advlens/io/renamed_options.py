"""The upgrade steps for options that were renamed."""

import re

_UPGRADE_STEPS = {
    "max_words": "max_words is now max_word_fraction: rename the option and keep its value, a fraction of the words",
}


def append_upgrade_step(message: str) -> str:
    """Return an error `message` about an unknown option, followed by the upgrade step if that option was renamed."""
    for option, upgrade_step in _UPGRADE_STEPS.items():
        if re.search(rf"\b{option}\b", message) and upgrade_step not in message:
            return f"{message}. {upgrade_step}"
    return message
