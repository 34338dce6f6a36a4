#!/usr/bin/env python3
"""Holds the library to the layout in docs/how-it-works.md. Usage: scripts/check_layers.py [SRC]

It reads the source as text, and relies on rustfmt's layout.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

STRING_OR_COMMENT = re.compile(r"""r(#+)".*?"\1|'"'|"(?:\\.|[^"\\])*"|//[^\n]*""", re.DOTALL)
INHERENT_IMPL = re.compile(r"^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
RECORD_IMPL = re.compile(r"^impl Record for (\w+) \{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
SHARED_STRUCT = re.compile(r"^pub(?:\(crate\))? struct (\w+) \{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
PUBLIC_HANDLE = re.compile(r"\bpub(?:\(crate\))? (\w+): (?:Arc<(?!Tenancy)|Log\b|Records\b|Handles\b|PerTenant<)")
TYPE = re.compile(r"^(?:pub(?:\(\w+\))? )?(?:struct|enum|trait) (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    """One file, without its strings, comments and unit tests."""

    path: Path
    code: str

    @property
    def module(self) -> tuple[str, ...]:
        parts = self.path.with_suffix("").parts
        return parts[:-1] if parts[-1] in ("mod", "lib") else parts


def read_sources(root: Path) -> list[Source]:
    sources = []
    for file in sorted(root.rglob("*.rs")):
        if file.name != "tests.rs":
            code = STRING_OR_COMMENT.sub("", file.read_text())
            sources.append(Source(file.relative_to(root), code.split("#[cfg(test)]\nmod tests {")[0]))
    return sources


def names_after(code: str, start: int) -> Iterator[str]:
    """The first name of the path at `start`, or of each path in the braces there."""
    depth, is_first = 0, True
    for token in re.finditer(r"\w+|[{},*]", code[start:]):
        if token[0] in "{}":
            depth += 1 if token[0] == "{" else -1
        elif token[0] == ",":
            is_first = depth == 1
        elif is_first:
            is_first = False
            yield token[0]
        if depth == 0:
            return


def imports(source: Source) -> Iterator[tuple[str, ...]]:
    """What a file names with `crate::` or `super::`, as far as the first name after those."""
    for found in re.finditer(r"\b(crate::|(?:super::)+)", source.code):
        base = () if found[0] == "crate::" else source.module[: -found[0].count("super")]
        for name in names_after(source.code, found.end()):
            yield (*base, name)


def calls(source: Source, sources: list[Source]) -> Iterator[tuple[str, ...]]:
    """The files whose methods it calls on `self`. A type's methods can span files with no import between them."""
    for type_name, body in INHERENT_IMPL.findall(source.code):
        called = set(re.findall(r"\bself\s*\.(\w+)\(", body))
        for other in sources:
            if other is not source and other.module[:1] == source.module[:1]:
                bodies = "".join(body for name, body in INHERENT_IMPL.findall(other.code) if name == type_name)
                if called & set(re.findall(r"\bfn (\w+)", bodies)):
                    yield other.module


def check_order(sources: list[Source]) -> Iterator[str]:
    root = next(source for source in sources if not source.module)
    order = re.findall(r"^(?:pub )?mod (\w+);", root.code, re.MULTILINE)
    for source in sources:
        if source.module:
            allowed = order[: order.index(source.module[0])]
            for name in sorted({path[0] for path in imports(source) if len(path) == 1} - set(allowed)):
                yield f"{source.path} uses crate::{name}, which is no module above {source.module[0]} in lib.rs"


def check_cycles(sources: list[Source]) -> Iterator[str]:
    """Among the files and folders of each folder. A name that is neither belongs to its mod.rs, which needs all."""
    modules = {source.module for source in sources}
    needs: dict[str, set[str]] = {}
    for source in sources:
        for target in [*imports(source), *calls(source, sources)]:
            if len(target) > 1 and target not in modules:
                yield f"{source.path} uses {target[-1]} through a mod.rs: name the file that defines it"
            parting = next((i for i, (a, b) in enumerate(zip(source.module, target, strict=False)) if a != b), 0)
            if parting:
                needs.setdefault("/".join(source.module[: parting + 1]), set()).add("/".join(target[: parting + 1]))
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        yield "these need one another: " + " -> ".join(reversed(error.args[1]))


def check_store(sources: list[Source]) -> Iterator[str]:
    for source in sources:
        if source.module != ("store",) and any(name == "Store" for name, _ in INHERENT_IMPL.findall(source.code)):
            yield f"{source.path} gives Store methods: give them to the module's own struct"


def check_exports(sources: list[Source]) -> Iterator[str]:
    records = [record for source in sources for record in RECORD_IMPL.findall(source.code)]
    exported = {name for name, body in records if "Export::Never" not in body}
    listed = {name for source in sources for name in re.findall(r"carried::<(\w+)>", source.code)}
    for name in sorted(exported ^ listed):
        yield f"the record {name} must be in copy/carried.rs if it is exported, and only then"


def check_fields(sources: list[Source]) -> Iterator[str]:
    """A struct that does work lends no other module its way to AWS."""
    for source in sources:
        for name, fields in SHARED_STRUCT.findall(source.code):
            async_method = rf"^impl {name} \{{\n(?:(?!^\}}).)*\basync fn "
            is_a_worker = re.search(async_method, source.code, re.DOTALL | re.MULTILINE)
            for field in PUBLIC_HANDLE.findall(fields) if is_a_worker else []:
                yield f"{source.path}: the field {name}.{field} must be private"


def check_names(sources: list[Source]) -> Iterator[str]:
    first: dict[str, Path] = {}
    for source in sources:
        for name in TYPE.findall(source.code):
            if first.setdefault(name, source.path) != source.path:
                yield f"{source.path} and {first[name]} both have a type {name}: give each a name of its own"


def problems(root: Path) -> list[str]:
    sources = read_sources(root)
    checks = (check_order, check_cycles, check_store, check_exports, check_fields, check_names)
    return [problem for check in checks for problem in check(sources)]


if __name__ == "__main__":
    found = problems(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "shared/foldbook/src")
    sys.exit("\n".join(found) or None)
