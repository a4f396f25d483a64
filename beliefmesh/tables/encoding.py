"""What `--encoding` says, and the messages for text in another encoding. Nothing is guessed."""

import codecs

from protocol.errors import InputError

_ROLES = "evidence", "observations", "graph"


def encoding_of(given: str | None, role: str) -> str:
    """The encoding of one role's files, from `cp1252` or `observations=cp1252`."""
    only, _, name = (given or "utf-8").rpartition("=")
    try:
        "\n".encode(name)
    except (LookupError, ValueError):
        raise InputError(f"--encoding {name} is unknown. Give one such as cp1252.") from None
    if only not in ("", *_ROLES):
        raise InputError(f"--encoding {given}: before the = write {', '.join(_ROLES)} or nothing.")
    return name if only in ("", role) else "utf-8"


def undecodable(place: str, encoding: str) -> InputError:
    """That a file, or a line of it, is not text in this encoding."""
    return InputError(
        f"{place} is not {encoding} text. Give its encoding, such as --encoding cp1252 or "
        "--encoding utf-16. If only the observations have it, give --encoding observations=cp1252."
    )


def refuse_utf8(text: str, encoding: str, origin: str) -> None:
    """Most encodings take UTF-8 without an error, and would garble its names and symbols."""
    if text.isascii() or codecs.lookup(encoding).name.startswith("utf"):
        return
    try:
        text.encode(encoding).decode()
    except UnicodeError:
        return
    raise InputError(
        f"{origin} is UTF-8, not {encoding}. Say which files have that encoding, as in "
        f"--encoding observations={encoding}, or save them all alike."
    )
