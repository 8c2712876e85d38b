"""Counts the machine instructions for each element of `stats`. It needs nvcc and nvdisasm, no GPU.

The count is that of the shortest way once around the loop of wide loads that squares every element
and reaches the float64 total.
"""

import argparse
import functools
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LOADS, BYTES_PER_LOAD = 4, 16

Way = tuple[str, ...]


def machine_code(source: Path, root: Path, architecture: str) -> str:
    folders = (".", "src", "proto/include", "src/tensor/include")
    flags = ["-std=c++20", "--expt-relaxed-constexpr", "--fmad=false", f"-arch={architecture}"]
    with tempfile.NamedTemporaryFile() as cubin:
        includes = [f"-I{root / folder}" for folder in folders]
        subprocess.run(["nvcc", *flags, *includes, "-cubin", source, "-o", cubin.name], check=True)
        return subprocess.check_output(["nvdisasm", "--print-code", cubin.name], text=True)


def loop_of(kernel: str, elements: int) -> Way:
    lines = re.findall(r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+(.*?) *;", kernel, re.MULTILINE)
    labels = {label: place for place, (label, _) in enumerate(lines) if label}

    @functools.cache
    def shortest(start: int, place: int, loads: int, squares: int, wide: bool) -> Way | None:
        taken: list[str] = []
        for at in range(place, len(lines)):
            if not (text := lines[at][1]):
                continue
            taken.append(text)
            loads -= "LDG.E.128" in text
            squares = max(0, squares - bool(re.search(r"\b[FD]FMA\b", text)))
            wide = wide or "DFMA" in text
            if text == "EXIT":
                return None
            if branch := re.search(r"\bBRA\b.*(\.L_x_\d+)", text):
                target, is_conditional = labels[branch[1]], text.startswith("@") or "P" in branch[0]
                if target == start and loads == squares == 0 and wide:
                    return tuple(taken)
                ways = [target] * (target > at) + [at + 1] * is_conditional
                rests = [
                    rest for way in ways if (rest := shortest(start, way, loads, squares, wide))
                ]
                return (*taken, *min(rests, key=len)) if rests else None
        return None

    loops = (shortest(start, start, LOADS, elements, False) for start in labels.values())
    return min(filter(None, loops), key=len)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=["sm_80", "sm_90", "sm_120"])
    print("| Card | Elements | Instructions | Of those, float64 |\n|---|---|---|---|")
    for architecture in parser.parse_args().architectures:
        code = machine_code(ROOT / "bench" / "stats_loops.cu", ROOT, architecture)
        kernels = re.findall(r"^\.text\.(\w+):(.*?)(?=^\.text|\Z)", code, re.MULTILINE | re.DOTALL)
        for name, kernel in sorted(kernels):
            elements = LOADS * BYTES_PER_LOAD // (4 if "32" in name else 2)
            loop = loop_of(kernel, elements)
            wide = sum(bool(re.search(r"\bD(ADD|MUL|FMA|SETP)|F64", text)) for text in loop)
            counts = f"{len(loop) / elements:.1f} | {wide / elements:.2f}"
            print(f"| {architecture} | {name.replace('_', ' ')} | {counts} |")


if __name__ == "__main__":
    main()
