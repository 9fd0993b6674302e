"""Prints, as JSON, the files in a verbose pip log that satisfy a requirement on any interpreter.

Runs on the host, in pip's own environment. Arguments: the requirement, and the path of the log.
"""

import contextlib
import json
import re
import sys
from pathlib import Path
from urllib.parse import unquote

from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

requirement = Requirement(sys.argv[1])
log = unquote(Path(sys.argv[2]).read_text(encoding="utf-8", errors="replace"))
matching = []
for filename in sorted(set(re.findall(r"/([\w.+!-]+\.(?:whl|tar\.gz|zip))\b", log))):
    with contextlib.suppress(ValueError):
        parsed = (
            parse_wheel_filename(filename) if filename.endswith(".whl") else parse_sdist_filename(filename)
        )
        if parsed[0] == canonicalize_name(requirement.name) and requirement.specifier.contains(
            parsed[1], True
        ):
            matching.append(filename)
print(json.dumps(matching))
