"""Checks that src/ uses only lower layers, and that its files form no import cycle."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
LAYERS = [
    "lib.rs",
    "commands",
    "blocking",
    "replication",
    "recovery",
    "ledger",
    "request",
    "codec",
    "time",
    "host",
]

Module = tuple[str, ...]


def get_module(file: Path) -> Module:
    parts = file.relative_to(SOURCE).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib") else parts


def find_paths(code: str) -> Iterator[list[str]]:
    """Every path that the code names, with `a::{b, c}` expanded."""
    group = re.compile(r"([\w:]+::)\{([^{}]*)\}")
    while found := group.search(code):
        expanded = ",".join(found[1] + item.strip() for item in found[2].split(",") if item.strip())
        code = code[: found.start()] + expanded + code[found.end() :]
    return (path.split("::") for path in re.findall(r"(?<![\w:$])\w+(?:::\w+)+", code))


def find_imports(file: Path, files: dict[Module, Path]) -> Iterator[Path]:
    code = re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
    for path in find_paths(code):
        target = get_module(file)
        if path[0] == "crate":
            target, path = (), path[1:]
        while path[0] == "super":
            target, path = target[:-1], path[1:]
        for name in path:
            if (*target, name) not in files:
                break
            target = (*target, name)
        # The crate root has only macros, which are exported there, and `ModuleState`.
        if target and files[target] != file:
            yield files[target]


def find_state_layers(file: Path) -> Iterator[str]:
    """The layers whose fields of `ModuleState` the file uses. A field is named after its module."""
    for field in set(re.findall(r"\b(?:server|call)\s*\.(\w+)\b(?!\()", file.read_text())):
        if field in LAYERS:
            yield field
        elif (SOURCE / "commands" / field).is_dir():
            yield "commands"


def main() -> None:
    files = {get_module(file): file for file in SOURCE.rglob("*.rs") if file.stem != "tests"}
    graph = {file: set(find_imports(file, files)) for file in files.values()}

    def get_layer(file: Path) -> int:
        return LAYERS.index(file.relative_to(SOURCE).parts[0])

    errors = [
        f"{file} imports {imported}, which is in a higher layer"
        for file, all_imported in graph.items()
        for imported in all_imported
        if get_layer(imported) < get_layer(file)
    ]
    errors += [
        f"{file} uses the state of {layer}, which is a higher layer"
        for file in graph
        for layer in find_state_layers(file)
        if LAYERS.index(layer) < get_layer(file)
    ]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        errors.append("import cycle: " + " <- ".join(map(str, error.args[1])))
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
