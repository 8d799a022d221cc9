"""What the commands and the report share in how they word things."""


def counted(count: int, noun: str) -> str:
    """As in "1 seed" and "3 seeds"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
