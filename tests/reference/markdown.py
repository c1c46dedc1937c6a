def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def code(words):
    return ", ".join(f"`{each}`" for each in words)


def _cell(text):
    return " ".join((text or "").split()).replace("|", r"\|")
