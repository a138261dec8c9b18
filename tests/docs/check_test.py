"""Plants each kind of mistake in a page that is right, and sees it reported."""

import tempfile
import unittest
from pathlib import Path

from check import page_mistakes
from project import Project

_PAGE = """# A `page`

See [this](#a-page), `//transport`, `tools/{dev,bazel}`, `tools/dev test` and `faultline run --seed=1`.

<!-- from: transport/transport.h -->
```cpp
struct ContextOptions { NetworkOptions network;
// ...
Hooks hooks;
```

```plan
reg_mr -> ENOMEM
```

<!-- exit: 0 3 -->
```console
$ seq 4
1
...
4
$ exit 3
```

<!-- output of: echo took 12.5ms -->
<!-- numbers vary -->
```text
took 3s
```

<!-- not run: needs a NIC -->
```sh
false
```
"""

# What is replaced, by what, and part of the report.
_MISTAKES = [
    ("#a-page", "#b-page", "no heading"),
    ("#a-page", "other.md", "leads nowhere"),
    ("`//transport`", "`//transport:all_of_it`", "no target"),
    ("dev,bazel", "dev,make", "no file tools/make"),
    ("dev test", "dev taste", "no command taste"),
    ("faultline run", "faultline walk", "no command walk"),
    ("--seed", "--sead", "no flag --sead"),
    ("See", "    See", "fence this block"),
    ("<!-- from: transport/transport.h -->\n", "", "nothing checks"),
    ("transport/transport.h", "README.md", "CI builds no file"),
    ("Hooks hooks", "Hooks hook", "does not have"),
    ("ENOMEM", "ENOMEN", "did you mean"),
    ("exit: 0 3", "exit: 0 0", "exits with 3"),
    ("exit: 0 3", "exit: 0", "one status for each"),
    ("...\n4", "...\n5", "lacks `5`"),
    ("...\n4", "2", "goes on"),
    ("<!-- numbers vary -->\n", "", "lacks `took 3s`"),
    ("took 3s", "lost 3s", "lacks `lost 3s`"),
    ("numbers vary", "number vary", "unknown note"),
    ("<!-- not run: needs a NIC -->\n", "", "exits with 1"),
    ("not run: needs a NIC", "not run", "say why"),
    ("NIC -->\n", "NIC -->\n\n", "just above"),
    ("false\n```", "false", "never ends"),
]


def _mistakes(text: str) -> list[str]:
    project = Project(
        root=Path.cwd(),
        labels={"//transport:transport"},
        built_files={"transport/transport.h"},
        flags={"run": {"--seed"}},
        dev_commands={"test"},
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "page.md"
        path.write_text(text)
        return list(page_mistakes(project, path))


class CheckTest(unittest.TestCase):
    def test_a_true_page_passes(self) -> None:
        self.assertEqual(_mistakes(_PAGE), [])

    def test_each_mistake_is_reported_once(self) -> None:
        for right, wrong, report in _MISTAKES:
            with self.subTest(report):
                found = _mistakes(_PAGE.replace(right, wrong, 1))
                self.assertEqual(len(found), 1, found)
                self.assertIn(report, found[0])


if __name__ == "__main__":
    unittest.main()
