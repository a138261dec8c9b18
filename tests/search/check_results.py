"""check_results.py JSON JUNIT PLACE...: both files have a crash at each PLACE, and no more."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

json_file, junit_file, *places = sys.argv[1:]
failures = json.loads(Path(json_file).read_text())["failures"]
tops = [failure["stacks"][0]["frames"][0] for failure in failures]
found = [f"{top['file']}:{top['line']}" for top in tops]
texts = [failure.text for failure in ElementTree.parse(junit_file).iter("failure")]
assert len(found) == len(texts) == len(places), (found, texts)
for place in places:
    assert any(re.search(place, each) for each in found), (place, found)
    assert any(re.search(place, text, re.MULTILINE) for text in texts), (place, texts)
