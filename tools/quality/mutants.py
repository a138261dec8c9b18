"""Finds the mutants that can be made of C++ error and teardown paths.

It reads clang-formatted code by its braces and keywords, with no compiler. A
teardown path is a function whose name says so. An error path is the body of an
`if` that tests for a failure.
"""

import re
from dataclasses import dataclass

TEARDOWN_NAME = re.compile(
    r"~|Abandon|Abort|Clos|Destr|Drain|Fail|Halt|Poison|Reap|Release|Retire"
    r"|Roll[bB]ack|Shutdown|Stop|Tear[dD]own"
)
FAILURE_TEST = re.compile(
    r"![\w.>()*-]+[.>]ok\(\)|\berror (!=|>) 0|\berror == E[A-Z]+|!= IBV_WC_SUCCESS"
)
NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|(?<!\w)'(?:\\.|[^'\\])+'"""
    r"|^\#(?:\\\n|[^\n])*",
    re.DOTALL | re.MULTILINE,
)
CONTROL = re.compile(r"(if constexpr|if|for|while|switch) \(")
LABEL = re.compile(r"else\b|do\b|(case [\w:]+|default|public|private|protected):(?!:)")
SCOPE = re.compile(r"(template <.*?>\s*)?(namespace|class|struct)\b", re.DOTALL)
FUNCTION_END = re.compile(r"[)}](\s|const|override|noexcept|&)*$")
# A call, an assignment or a count, as opposed to a declaration.
ACTION = re.compile(r"\+\+|--|[\w:*]+(\(|\.|->|\[|\+\+|--| [-+|&]?= )")
EXIT = re.compile(r"(return|continue|break)\b")
# Dropping one changes nothing that a caller can see.
LOGGING = re.compile(r"[\w.>()-]*\bLog\(|(static_)?assert\(")


@dataclass(frozen=True)
class Mutant:
    """One mutant, at text[start:end] of a file."""

    path: str
    line: int
    kind: str  # "drop" or "negate".
    start: int
    end: int
    code: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.kind} `{self.code}`"


@dataclass(frozen=True)
class _Place:
    in_function: bool = False
    wanted: bool = False  # On an error or teardown path.
    in_if: bool = False  # Directly in the body of an `if`.


class _Scanner:
    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self.code = NOT_CODE.sub(lambda match: " " * len(match[0]), text)
        self.at = 0
        self.mutants: list[Mutant] = []

    def block(self, place: _Place) -> None:
        """Reads up to and including the brace that ends the current block."""
        while self.skip_space() not in ("}", ""):
            self.statement(place)
        self.at += 1

    def skip_space(self) -> str:
        while self.code[self.at : self.at + 1].isspace():
            self.at += 1
        return self.code[self.at : self.at + 1]

    def skip_brackets(self) -> None:
        depth = 0
        while True:
            depth += (self.code[self.at] in "([{") - (self.code[self.at] in ")]}")
            self.at += 1
            if depth == 0:
                return

    def add(self, kind: str, start: int, end: int) -> None:
        line = self.text.count("\n", 0, start) + 1
        code = " ".join(self.text[start:end].split())
        self.mutants.append(Mutant(self.path, line, kind, start, end, code))

    def statement(self, place: _Place) -> None:
        if self.skip_space() == "{":
            self.at += 1
            self.block(place)
        elif label := LABEL.match(self.code, self.at):
            self.at = label.end()
            if label[0] == "else":
                self.statement(_Place(place.in_function, place.wanted))
        elif control := CONTROL.match(self.code, self.at):
            self.at = control.end() - 1
            self.control(control[1], place)
        else:
            self.plain_statement(place)

    def control(self, keyword: str, place: _Place) -> None:
        start = self.at + 1
        self.skip_brackets()
        end = self.at - 1
        wanted = place.wanted
        if keyword == "if" and "{" not in self.code[start:end]:
            start = max(start, self.code.rfind(";", start, end) + 1)
            condition = self.code[start:end]
            wanted = wanted or FAILURE_TEST.search(condition) is not None
            if wanted and not re.search(r"\s=\s", condition):
                self.add("negate", start, end)
        self.statement(_Place(True, wanted, keyword == "if"))

    def plain_statement(self, place: _Place) -> None:
        start = self.at
        while (char := self.code[self.at : self.at + 1]) not in (";", "}", ""):
            if char == "{" and not place.in_function and self.opens_body(start):
                return
            if char in "([{":
                self.skip_brackets()
            else:
                self.at += 1
        if char != ";":
            return
        self.at += 1
        code = self.code[start : self.at]
        droppable = place.in_if if EXIT.match(code) else ACTION.match(code)
        if place.wanted and droppable and not LOGGING.match(code):
            self.add("drop", start, self.at)

    def opens_body(self, start: int) -> bool:
        """At a brace outside functions: reads the scope or function it opens."""
        header = self.code[start : self.at].strip()
        if SCOPE.match(header):
            place = _Place()
        elif "(" in header and FUNCTION_END.search(header):
            if "constexpr" in header:
                self.skip_brackets()
                return True
            name = re.split(r"\s|::", header[: header.index("(")])[-1]
            place = _Place(True, TEARDOWN_NAME.search(name) is not None)
        else:
            return False
        self.at += 1
        self.block(place)
        return True


def find_mutants(path: str, text: str) -> list[Mutant]:
    """Every mutant of one source file, in order."""
    scanner = _Scanner(path, text)
    scanner.block(_Place())
    return scanner.mutants


# MUTANT=N turns mutant N on. With MUTANTS_REACHED=DIR, each that the program
# passes through leaves a file there.
SWITCH = """\
#ifndef MUTANT_SWITCH
#define MUTANT_SWITCH
#pragma GCC diagnostic ignored "-Wdangling-else"
#pragma GCC diagnostic ignored "-Wimplicit-fallthrough"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wmisleading-indentation"
#pragma GCC diagnostic ignored "-Wreturn-type"
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
template <int kNumber> bool MutantIsOn() {
  static const bool on = [] {
    const int saved_errno = errno;
    const std::string name = std::to_string(kNumber);
    if (const char* folder = std::getenv("MUTANTS_REACHED")) {
      std::fclose(std::fopen((folder + ("/" + name)).c_str(), "w"));
    }
    errno = saved_errno;
    const char* chosen = std::getenv("MUTANT");
    return chosen != nullptr && chosen == name;
  }();
  return on;
}
#endif
#line 1
"""


def with_switches(text: str, numbered: list[tuple[int, Mutant]]) -> str:
    """`text` with each of its mutants behind a switch, so one build has all."""
    for number, mutant in sorted(numbered, key=lambda pair: -pair[1].start):
        switch = f"::MutantIsOn<{number}>()"
        code = text[mutant.start : mutant.end]
        if mutant.kind == "drop":
            code = f"if ({switch}) {{}} else {code}"
        else:
            code = f"{switch} != static_cast<bool>({code})"
        text = text[: mutant.start] + code + text[mutant.end :]
    return SWITCH + text
