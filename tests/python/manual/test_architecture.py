"""Holds every include to the table of folders in docs/architecture.md."""

import re

from harness import ROOT

TABLE = {
    folder: re.findall(r"`(.*?)`", uses)
    for folder, uses in re.findall(
        r"^\| `([\w/]+/)` \|.*\| (.*) \|$",
        (ROOT / "docs" / "architecture.md").read_text(),
        re.MULTILINE,
    )
}
SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for top in ("proto", "src", "client", "daemon")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".cpp", ".cu", ".h")
}


def folder_of(path):
    return max((folder for folder in TABLE if path.startswith(folder)), key=len)


def within_reach(folder):
    return {folder}.union(*map(within_reach, TABLE[folder]))


def file_named(include):
    [path] = [
        path
        for path in SOURCES
        if path in (include, f"src/{include}") or path.endswith(f"/include/{include}")
    ]
    return path


def forbidden_includes(path, text):
    return [
        (path, include)
        for include in re.findall(r'#include "(.*)"', text)
        if folder_of(file_named(include)) not in within_reach(folder_of(path))
    ]


def files_with(pattern):
    return {path for path, text in SOURCES.items() if re.search(pattern, text)}


def test_each_folder_uses_only_what_the_architecture_allows():
    assert {folder_of(path) for path in SOURCES} == set(TABLE)
    assert [found for item in SOURCES.items() for found in forbidden_includes(*item)] == []
    assert forbidden_includes("src/core/chief/steps/x.h", '#include "core/chief/rounds/rounds.h"')


def test_the_core_does_no_input_or_output():
    users = files_with(r"<(zmq|thread|mutex|fstream|unistd|sys/)|clock::now")
    assert {path for path in users if path.startswith("src/core/")} == set()


def test_only_its_own_folder_knows_zeromq():
    users = files_with(r'#include (<zmq|"transport/zmq/)')
    assert {path for path in users if "/zmq/" not in path} == {"src/transport/choice.cpp"}
