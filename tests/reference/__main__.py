import sys

import reference

for file, text in reference.pages().items():
    file.write_text(text)
surface = reference.surface()
if broken := reference.broken(reference.promised(), surface):
    sys.exit("\n".join([*broken, f"This breaks users. If it is meant, change {reference.SURFACE.name} by hand."]))
lines = [" ".join([thing, "=", *sorted(parts)]) for thing, parts in sorted(surface.items())]
reference.SURFACE.write_text("\n".join(lines) + "\n")
