import sys

import reference

for file, text in reference.pages().items():
    file.write_text(text)
surface = reference.surface()
if broken := reference.broken(reference.promised(), surface, reference.changelog()):
    sys.exit("\n".join([*broken, "This breaks programs. If users gain by it, give its upgrade step in CHANGELOG.md."]))
lines = [" ".join([thing, "=", *sorted(parts)]) for thing, parts in sorted(surface.items())]
reference.SURFACE.write_text("\n".join(lines) + "\n")
