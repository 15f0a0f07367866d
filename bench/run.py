"""`make bench`: runs the named sections, or all of them, from the build folder."""

import importlib
import sys

from harness import SECTIONS

for module in ("programs", "heap", "allocation", "registration", "devices", "symmetric", "tracing", "endurance"):
    importlib.import_module(module)


def main(names: list[str]) -> int:
    unknown = [name for name in names if name not in SECTIONS]
    if unknown:
        print(f"unknown section {unknown[0]}; there are: {' '.join(SECTIONS)}", file=sys.stderr)
        return 2
    for name in names or SECTIONS:
        SECTIONS[name]()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
