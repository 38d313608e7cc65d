"""Whether any legal sequence keeps to the tags that each position allows."""

from numpy import ndarray


def find_dead_end(allowed: ndarray, legal: ndarray) -> int | None:
    """The first position of `allowed [T,K]` that no legal sequence passes; T if none may end; else None.

    `legal` is `[K+1,K+1]`, as `Labels.legal_moves` gives it.
    """
    following = legal[-1]
    for position, tags in enumerate(allowed):
        following = legal[:-1][following[:-1] & tags].any(0)
        if not following.any():
            return position
    return None if following[-1] else len(allowed)
