"""Puts the hook into a llama.cpp checkout, and takes it out again byte for byte."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

BACKEND = "ggml/src/ggml-cuda"
# Each hooked file and its function. Only recent releases have the second, for a few vectors.
HOOKS = {"mmvq.cu": "ggml_cuda_mul_mat_vec_q", "mmq-few.cu": "ggml_cuda_mul_mat_q_few"}
REQUIRED_FILES = ["mmvq.cu", "CMakeLists.txt", "common.cuh"]
FUSION = "ggml_cuda_mm_fusion_args_host"
# A change to one of these may change what a call means, or how fast llama.cpp's own kernel is.
FITTED_FILES = ["common.cuh", "ggml-cuda.cu", *HOOKS, "vecdotq.cuh", "quantize.cu"]
# install.py goes first, since it marks the folder as ours.
EXPORTED = ["install.py", "checkout.py", "timings.py", "matrices.json", "hook/*", "kernels/**/*"]

TENSOR = "const ggml_tensor *"
PARAMETERS = ["ggml_backend_cuda_context &", TENSOR, TENSOR, TENSOR, "ggml_tensor *"]
KNOWN_FUSIONS = {"x_bias": TENSOR, "gate": TENSOR, "gate_bias": TENSOR, "glu_op": "ggml_glu_op"}

# What is added starts with a line break and goes where a line ends, so removing it is exact.
OPENING, CLOSING = "#ifdef GGML_AUTOKERNEL", "#endif // GGML_AUTOKERNEL"
CMAKE_LINE = "include(autokernel/hook/hook.cmake)"
ADDITIONS = {
    **dict.fromkeys(HOOKS, re.compile(rf"\r?\n{OPENING}\r?\n[^\n]*\n{CLOSING}")),
    "CMakeLists.txt": re.compile(rf"\r?\n{re.escape(CMAKE_LINE)}"),
}


class Refusal(Exception):
    """Its text names the cause and the fix."""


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


class Checkout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.backend = root / BACKEND
        self.folder = self.backend / "autokernel"
        for name in REQUIRED_FILES:
            if not (self.backend / name).is_file():
                raise Refusal(f"{self.backend / name} is missing. Name llama.cpp's top folder.")
        is_foreign = self.folder.exists() and not (self.folder / "install.py").exists()
        if self.folder.is_symlink() or is_foreign:
            raise Refusal(f"{self.folder} is not one that install.py made. Move it away.")

    def present(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (self.backend / name).exists()]

    def stock(self, name: str) -> str:
        text = ADDITIONS[name].sub("", read(self.backend / name))
        if "autokernel" in text.lower():
            raise Refusal(
                f"The lines that autokernel added to {self.backend / name} have been edited. "
                "Delete them, or restore the file with git. Nothing was changed."
            )
        return text

    def install(self, export: Path) -> None:
        """Replaces an earlier export. The hook takes no calls until timings are set."""
        hooked = {name: with_hook(name, self.stock(name)) for name in self.present(HOOKS)}
        has_fusion = any(is_fused for _, is_fused in hooked.values())
        others = other_fusions(read(self.backend / "common.cuh")) if has_fusion else []
        cmake_lists = with_cmake_line(self.stock("CMakeLists.txt"))
        try:
            self._copy(export)
            self._write_own(".gitignore", ["*"])
            self._write_own(
                "hook/other_fusions.inc",
                [f"if (fusion->{name} != unused.{name}) return false;" for name in others],
            )
            self.set_timings([])
            for name, (source, _) in hooked.items():
                write(self.backend / name, source)
            self._record_fitted_files()
            write(self.backend / "CMakeLists.txt", cmake_lists)
        except BaseException:
            self.remove()
            raise

    def set_timings(self, lines: list[str]) -> None:
        self._write_own("hook/timings.inc", lines)

    def remove(self) -> None:
        for name, text in {name: self.stock(name) for name in self.present(ADDITIONS)}.items():
            write(self.backend / name, text)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _copy(self, export: Path) -> None:
        paths = [path for pattern in EXPORTED for path in export.glob(pattern) if path.is_file()]
        copies = {self.folder / path.relative_to(export): read(path) for path in paths}
        for earlier in list(self.folder.glob("kernels/**/*")):
            if earlier.is_file() and earlier not in copies:
                earlier.unlink()
        for copy, text in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            write(copy, text)

    def _record_fitted_files(self) -> None:
        paths = [self.backend / name for name in self.present(FITTED_FILES)]
        self._write_own("hook/fitted_files.txt", [path.name for path in paths])
        self._write_own(
            "hook/fitted_hashes.txt", [hashlib.sha256(p.read_bytes()).hexdigest() for p in paths]
        )

    def _write_own(self, name: str, lines: list[str]) -> None:
        write(self.folder / name, "".join(line + "\n" for line in lines))
