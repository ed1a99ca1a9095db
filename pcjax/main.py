"""The `pcjax` command: from flags to one function call."""

import argparse
import logging
import sys
from pathlib import Path

from pcjax.errors import InputError


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("pcjax")
    parser.add_argument("--config", required=True)
    parser.add_argument("--workdir")
    args, rest = parser.parse_known_args(argv)
    logging.getLogger("pcjax").addHandler(logging.StreamHandler())
    logging.getLogger("pcjax").setLevel(logging.INFO)
    import pcjax
    from pcjax import runtime

    try:
        config = pcjax.load_config(args.config, dict(a[9:].split("=", 1) for a in rest))
        runtime.configure(config.train.batch_size)
        results = pcjax.train(config, args.workdir or Path("runs") / Path(args.config).stem)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    print({k: v for k, v in results.items() if k not in ("confusion", "per_class")})
    return 0


if __name__ == "__main__":
    sys.exit(main())
