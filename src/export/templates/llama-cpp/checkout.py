"""Puts the hook into a llama.cpp checkout, and takes it out again byte for byte."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BACKEND = "ggml/src/ggml-cuda"
# Each hooked file and its function. Only recent releases have the second, for a few vectors.
HOOKS = {"mmvq.cu": "ggml_cuda_mul_mat_vec_q", "mmq-few.cu": "ggml_cuda_mul_mat_q_few"}
REQUIRED_FILES = ["mmvq.cu", "CMakeLists.txt", "common.cuh"]
FUSION = "ggml_cuda_mm_fusion_args_host"
# A change to one of these may change what a call means, or how fast llama.cpp's own kernel is.
FITTED_FILES = ["common.cuh", "ggml-cuda.cu", *HOOKS, "vecdotq.cuh", "quantize.cu"]
# install.py goes first, since it marks the folder as ours.
EXPORTED = ["install.py", "checkout.py", "timings.py", "hook/*", "kernels/**/*"]
INTERRUPTS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]

TENSOR = "const ggml_tensor *"
PARAMETERS = ["ggml_backend_cuda_context &", TENSOR, TENSOR, TENSOR, "ggml_tensor *"]
KNOWN_FUSIONS = {"x_bias": TENSOR, "gate": TENSOR, "gate_bias": TENSOR, "glu_op": "ggml_glu_op"}

# What is added starts with a line break and goes where a line ends, so removing it is exact.
OPENING, CLOSING = "#ifdef GGML_AUTOKERNEL", "#endif // GGML_AUTOKERNEL"
# Git ignores the folder, so a clone or `git clean` leaves the lines without it.
CMAKE_LINE = "include(autokernel/hook/hook.cmake OPTIONAL)"
ADDITIONS = {
    **dict.fromkeys(HOOKS, re.compile(rf"\r?\n{OPENING}\r?\n[^\n]*\n{CLOSING}")),
    "CMakeLists.txt": re.compile(rf"\r?\n{re.escape(CMAKE_LINE)}"),
}


class Refusal(Exception):
    """Its text names the cause and the fix."""


class Served(NamedTuple):
    """What the kernels of an export or a checkout are for."""

    types: dict[str, int]  # ggml's id for each name.
    matrices: list[str]

    @staticmethod
    def by(folder: Path) -> Served:
        path = folder / "matrices.json"
        try:
            return Served(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise Refusal(f"{path} is damaged. Use --remove, and export again.") from error

    def plus(self, other: Served) -> Served:
        return Served(self.types | other.types, list(dict.fromkeys(self.matrices + other.matrices)))


@contextmanager
def uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def misfit(cause: str) -> Refusal:
    return Refusal(
        f"This llama.cpp does not fit: {cause}. Nothing was changed. Use a release that the "
        "export's README.md lists, or a newer autokernel."
    )


def read(path: Path) -> str:
    """Every byte survives this and `write`, whatever the encoding and the line ends."""
    return path.read_bytes().decode("latin-1")


def write(path: Path, text: str) -> None:
    """An unchanged file keeps its time, so that it is not compiled again."""
    if path.exists() and read(path) == text:
        return
    path = path.resolve()
    draft = path.with_name(path.name + ".autokernel")
    try:
        draft.write_bytes(text.encode("latin-1"))
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read_files(folder: Path, patterns: Iterable[str]) -> dict[str, str]:
    paths = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    return {str(path.relative_to(folder)): read(path) for path in paths}


def blank_comments(source: str) -> str:
    """The same text at the same offsets, with spaces for comments."""
    return re.sub(
        r'"(?:\\.|[^"\\\n])*"|(//[^\r\n]*|/\*.*?\*/)',
        lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0],
        source,
        flags=re.DOTALL,
    )


def type_and_name(declaration: str) -> tuple[str, str]:
    words = re.findall(r"[\w:]+|\S", re.sub(r"=[^,]*$|\{[^{}]*\}\s*$", "", declaration))
    if len(words) < 2 or not all(re.fullmatch(r"[\w:]+|[*&]", word) for word in words):
        raise misfit(f"the declaration `{' '.join(declaration.split())}` is of an unknown form")
    return " ".join(words[:-1]), words[-1]


def other_fusions(header: str) -> list[str]:
    """The members of the fusion argument that the kernels know nothing of."""
    found = re.search(rf"struct\s+{FUSION}\s*\{{(.*?)\n\}};", blank_comments(header), re.DOTALL)
    if not found:
        raise misfit(f"common.cuh does not define {FUSION}")
    declarations = [type_and_name(text) for text in found[1].split(";") if text.strip()]
    members = {name: kind for kind, name in declarations}
    for name, kind in KNOWN_FUSIONS.items():
        if members.pop(name, None) != kind:
            raise misfit(f"{FUSION} has no `{kind} {name}`")
    return list(members)


def line_break_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def with_hook(name: str, source: str) -> tuple[str, bool]:
    """The hooked source, and whether the function has a fusion argument."""
    code = blank_comments(source)
    # Any later definition is a stub for another maker's cards.
    found = re.search(rf"\bvoid\s+{HOOKS[name]}\s*\(([^()]*)\)\s*\{{([^\r\n]*)", code)
    if not found or found[2].strip():
        raise misfit(f"{name} does not define {HOOKS[name]} in the usual way")
    kinds, names = zip(*map(type_and_name, found[1].split(",")))
    if list(kinds) not in (PARAMETERS, [*PARAMETERS, f"const {FUSION} *"]):
        raise misfit(f"{HOOKS[name]} takes ({', '.join(kinds)})")
    include = re.search(r"#include[^\r\n]*", code[: found.start()])
    if not include:
        raise misfit(f"{name} includes nothing")

    context, weights, x, experts, y, *fusion = names
    arguments = ", ".join([context, experts, f"{{{weights}, {x}, {y}}}", *fusion])
    for at, line in [
        (found.end(), f"    if (autokernel::takes({arguments})) return;"),
        (include.end(), '#include "autokernel/hook/hook.cuh"'),
    ]:
        source = source[:at] + line_break_of(code).join(["", OPENING, line, CLOSING]) + source[at:]
    return source, bool(fusion)


def with_cmake_line(text: str) -> str:
    if not re.search(r"\(\s*ggml-cuda\s", text):
        raise misfit("its CMakeLists.txt does not build ggml-cuda")
    body = text.rstrip("\r\n")
    return body + line_break_of(text) + CMAKE_LINE + text[len(body) :]


def library_lists(types: dict[str, int]) -> dict[str, list[str]]:
    """The files that name the kernels' libraries to the hook and to CMake."""
    ids = {f"autokernel_{name}": number for name, number in types.items()}
    includes = [f'#include "../kernels/{name}/include/{name}.h"' for name in ids]
    entries = " ".join(f"X({name}, {name.upper()}, {number})" for name, number in ids.items())
    return {
        "hook/libraries.txt": list(ids),
        "hook/libraries.hpp": [*includes, f"#define AUTOKERNEL_LIBRARIES(X) {entries}"],
    }


def text_of(lines: Iterable[str]) -> str:
    return "".join(line + "\n" for line in lines)


class Checkout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.backend = root / BACKEND
        self.folder = self.backend / "autokernel"
        if not self.backend.is_dir():
            raise Refusal(
                f"{self.backend} is missing. Name the top folder of llama.cpp's source, as "
                "`git clone` makes it."
            )
        is_foreign = self.folder.exists() and not (self.folder / "install.py").exists()
        if self.folder.is_symlink() or is_foreign:
            raise Refusal(f"{self.folder} is not one that install.py made. Move it away.")

    def present(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (self.backend / name).exists()]

    def stock(self, name: str) -> str:
        text = ADDITIONS[name].sub("", read(self.backend / name))
        if re.search("GGML_AUTOKERNEL|autokernel::|autokernel/hook", text):
            raise Refusal(
                f"The lines that autokernel added to {self.backend / name} have been edited. "
                "Delete them, or restore the file with git. Nothing was changed."
            )
        return text

    def served(self) -> Served:
        is_installed = (self.folder / "matrices.json").exists()
        return Served.by(self.folder) if is_installed else Served({}, [])

    def install(self, export: Path, served: Served) -> None:
        """An earlier export's kernels stay for the types that this one lacks. The hook takes no
        calls until timings are set."""
        if missing := [name for name in REQUIRED_FILES if not (self.backend / name).is_file()]:
            raise misfit(f"it has no {missing[0]}")
        hooked = {name: with_hook(name, self.stock(name)) for name in self.present(HOOKS)}
        has_fusion = any(is_fused for _, is_fused in hooked.values())
        others = other_fusions(read(self.backend / "common.cuh")) if has_fusion else []
        patched = {name: source for name, (source, _) in hooked.items()}
        patched["CMakeLists.txt"] = with_cmake_line(self.stock("CMakeLists.txt"))
        fitted = read_files(self.backend, FITTED_FILES) | {name: patched[name] for name in hooked}
        generated = library_lists(served.types) | {
            ".gitignore": ["*"],
            "matrices.json": [json.dumps(served._asdict(), indent=2)],
            "hook/timings.inc": [],
            "hook/other_fusions.inc": [
                f"if (fusion->{name} != unused.{name}) return false;" for name in others
            ],
            "hook/fitted_files.txt": list(fitted),
            "hook/fitted_hashes.txt": [
                hashlib.sha256(text.encode("latin-1")).hexdigest() for text in fitted.values()
            ],
        }
        kept = served.types.keys() - Served.by(export).types.keys()
        files = read_files(export, EXPORTED)
        files |= read_files(self.folder, [f"kernels/autokernel_{name}/**/*" for name in kept])
        files |= {name: text_of(lines) for name, lines in generated.items()}
        with self.restored_on_failure():
            self._fill_folder(files)
            for name, text in patched.items():
                write(self.backend / name, text)

    def set_timings(self, lines: list[str]) -> None:
        write(self.folder / "hook/timings.inc", text_of(lines))

    def remove(self) -> None:
        self._go_back(self.present(ADDITIONS), {})

    @contextmanager
    def restored_on_failure(self) -> Iterator[None]:
        """Brings back an earlier install, or none. What the user has edited meanwhile stays."""
        names = self.present(ADDITIONS)
        unhooked = [name for name in names if self.stock(name) == read(self.backend / name)]
        files = read_files(self.folder, ["install.py", "**/*"])
        try:
            yield
        except BaseException:
            self._go_back(unhooked, files)
            raise

    def _go_back(self, to_unhook: list[str], files: dict[str, str]) -> None:
        with uninterrupted():
            for name, text in {name: self.stock(name) for name in to_unhook}.items():
                write(self.backend / name, text)
            self._fill_folder(files)

    def _fill_folder(self, files: dict[str, str]) -> None:
        """Leaves nothing else in it, and with no files, no folder."""
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            write(self.folder / name, text)
        if not files and self.folder.exists():
            shutil.rmtree(self.folder)
        for path in sorted(self.folder.rglob("*"), reverse=True):
            if path.is_symlink() or path.is_file():
                if str(path.relative_to(self.folder)) not in files:
                    path.unlink()
            elif not any(path.iterdir()):
                path.rmdir()
