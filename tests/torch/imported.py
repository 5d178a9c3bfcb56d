"""A Python target, imported in this process."""

import json
import sys
import tempfile
from pathlib import Path

import torch
from autokernel_torch.accuracy import Reference
from autokernel_torch.families import draw, families_of
from autokernel_torch.importer import import_target
from autokernel_torch.operation import Inputs, Operation
from autokernel_torch.self_test import self_test

ROOT = Path(__file__).parents[2]
torch.set_num_threads(1)


class Imported:
    def __init__(self, code, **request):
        files = code if isinstance(code, dict) else {"reference.py": code}
        usual = {
            "source": "op.py",
            "entry": "",
            "settings": {},
            "shapes": [],
            "budget": None,
            "source_hash": "",
        }
        with tempfile.TemporaryDirectory() as folder:
            sys.modules.pop("workloads", None)
            self.files = import_target(
                Path(folder), usual | request | {"name": "op", "files": files}
            )
            Path(folder, "signature.json").write_text(self.files["signature.json"])
            self.operation = Operation.load(folder, torch.device("cpu"))
        self.signature = self.operation.signature
        self.target = json.loads(self.files["target.json"])
        self.size = {name: self.target["cpu"]["scored"][0][name] for name in self.signature.axes}

    def self_test(self):
        return self_test(self.operation, self.size, 1)

    def failures(self, kernel, scalars=None, **size):
        """The families that refuse `kernel`, which maps the inputs by name to the results."""
        failed = []
        for seed, family in enumerate(families_of(self.operation.read)):
            inputs = draw(self.operation, self.size | size, family, 2 * seed)
            inputs = Inputs(inputs.size, inputs.tensors, scalars or inputs.scalars)
            found = kernel(**inputs.tensors, **inputs.scalars)
            found = found if isinstance(found, tuple) else (found,)
            results = {s.name: t.to(s.torch_dtype) for s, t in zip(self.operation.written, found)}
            if Reference(self.operation, inputs).judge(results).wrong_rows:
                failed.append(family)
        return failed

    def tensor(self, name):
        return next(spec for spec in self.signature.tensors if spec.name == name)


def example(name):
    return (ROOT / "examples" / f"{name}.py").read_text()
