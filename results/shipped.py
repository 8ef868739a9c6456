"""Times proofs from the inputs of networks that people ship, and writes shipped.md.

usage: python results/shipped.py FOLDER [--only tiny|blinded|resnet18]

FOLDER holds MLPerf Tiny's models, and a samples.json that lists each one's `args` for
`certify prove`. A partial run prints its table and writes nothing.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import measuring
import resnet18
import torch
from measuring import Proof

METHOD = """# Networks that people ship

Made by `python results/shipped.py FOLDER` on {hardware}.

The small models are the references of MLPerf Tiny (Banbury et al., 2021), and every class of each
can win. The blinded ResNet-8 has zeros for the weights of its first convolution, so it gives one
class for everything. ResNet-18 is `timm/resnet18.a1_in1k` on pixels from 0 to 1, and is asked about
every fiftieth class. Times are single runs of whole processes. A replay runs a winning input in the
model's own runtime.

"""
HEADER = ["Model", "Can win", "Replayed", "Cannot win", "`prove`", "`check`", "Peak memory"]


def row(name: str, proof: Proof) -> list[str]:
    found, runs = proof.prove.output, (proof.prove, proof.check)
    counts = found["argmaxable"], len(found["replay"]["confirmed"]), len(found["unargmaxable"])
    peak = max(run.gigabytes for run in runs)
    return [name, *map(str, counts), *(f"{run.seconds:.1f} s" for run in runs), f"{peak:.2f} GB"]


def tiny(folder: Path, scratch: Path) -> Iterator[list[str]]:
    for sample in json.loads((folder / "samples.json").read_text()):
        name, *flags = sample["args"]
        yield row(name, measuring.prove_and_check(folder / name, scratch / "cert", *flags))


def blinded(folder: Path, scratch: Path) -> Iterator[list[str]]:
    path = shutil.copyfile(folder / "pretrainedResnet.h5", scratch / "blinded.h5")
    with h5py.File(path, "r+") as file:
        file["model_weights/conv2d/conv2d/kernel:0"][...] = 0
    proof = measuring.prove_and_check(
        path, scratch / "cert", "--input-lower=0", "--input-upper=255"
    )
    yield row("ResNet-8, blinded", proof)


def resnet(_: Path, scratch: Path) -> Iterator[list[str]]:
    path, certificate = scratch / "resnet18.onnx", scratch / "resnet18.cert"
    torch.onnx.export(resnet18.pretrained(), (torch.zeros(1, *resnet18.SHAPE),), path, dynamo=False)
    classes = ",".join(map(str, range(0, 1000, 50)))
    flags = "--input-lower=0", "--input-upper=1", "--classes", classes
    proved = measuring.certify("prove", path, *flags, "-o", certificate)
    checked = measuring.certify("check", certificate, path, *flags)
    yield row("ResNet-18, 20 classes", Proof(proved, checked, certificate))


def main() -> None:
    parts = {"tiny": tiny, "blinded": blinded, "resnet18": resnet}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [part for name, part in parts.items() if options.only in (None, name)]
        rows = [found for part in chosen for found in part(options.folder, Path(scratch))]
    print(table := measuring.table(HEADER, rows))
    if not options.only:
        method = METHOD.format(hardware=measuring.hardware())
        (measuring.RESULTS / "shipped.md").write_text(f"{method}{table}\n")


if __name__ == "__main__":
    main()
