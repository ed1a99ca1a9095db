"""How many objects `unknown` catches, when five of ModelNet40's classes are left out of training.

python benchmarks/unknown.py --data MODELNET40_HDF5 [--first N] [KEY=VALUE ...]

The shapes become a folder of class folders, on which `folder_classify` trains as a user's would.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import pcjax
from pcjax import runtime
from pcjax.tasks.model import load_data


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE", help="to `folder_classify`")
    parser.add_argument("--first", type=int, default=0, help="every eighth class from this one")
    args = parser.parse_args()
    runtime.configure(32)
    stored = load_data(pcjax.load_config("modelnet_hybrid", {"data.dir": args.data}).data, 0)
    left_out, others = stored.classes[args.first :: 8], {}
    with tempfile.TemporaryDirectory() as scratch:
        for split, source in stored.splits.items():
            batch = source.batch(np.arange(len(source)))
            for number, (points, label) in enumerate(zip(batch.points, batch.labels, strict=True)):
                if (name := stored.classes[label]) not in left_out:
                    (folder := Path(scratch, "data", split, name)).mkdir(
                        parents=True, exist_ok=True
                    )
                    np.save(folder / f"{number}.npy", points)
                elif split == "test":
                    others.setdefault(name, []).append(points)
        settings = dict((x.split("=", 1) for x in args.changes), **{"data.dir": f"{scratch}/data"})
        results = pcjax.train(pcjax.load_config("folder_classify", settings), f"{scratch}/run")
        model = pcjax.load(f"{scratch}/run")
    flags = {name: [a.unknown for a in model.classify(clouds)] for name, clouds in others.items()}
    print(f"{stored.description}: {results['overall_accuracy']:.1%} on the classes that are kept")
    print_header("test shapes", "count", "unknown")
    for name, found in (*flags.items(), ("all five", np.concatenate([*flags.values()]))):
        print_row(name, len(found), f"{np.mean(found):.1%}")
    print_row("the classes that are kept", results["count"], f"{results['unknown_share']:.1%}")


if __name__ == "__main__":
    main()
