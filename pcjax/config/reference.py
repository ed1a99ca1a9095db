"""The declared keys as text: `pcjax train --help`, and docs/keys.md.

python -m pcjax.config.reference > docs/keys.md
"""

import textwrap
from collections.abc import Mapping

from pcjax.config.keys import Key
from pcjax.config.names import BUILT_IN
from pcjax.config.schema import MAX_BATCH_POINTS, NAMED, SECTIONS, SEED_KEY, section_keys

INTRODUCTION = f"""# Config keys

Set any key with `--config.KEY=VALUE`. The defaults here are those of `base_config`, which each
[config](configs.md) changes. `pcjax train --config=NAME --help` shows one config's values.

A value outside its range is refused before any work. So is a batch of over
{MAX_BATCH_POINTS:,} points, and a network of over a billion parameters.

`python -m pcjax.config.reference` writes this page from the declarations in the code."""


def _allowed(key: Key) -> str:
    return (key.rule.wanted if key.rule else key.kind.__name__) + ", or None" * key.optional


def help_text(keys: Mapping[str, Key], values: Mapping[str, object]) -> str:
    """Each key as a flag, with its value, meaning and range."""
    indent = " " * 6
    return "\n".join(
        f"  --config.{label}={values.get(label, key.default)!r}\n"
        + textwrap.fill(
            f"{key.meaning} ({_allowed(key)})".strip(),
            100,
            initial_indent=indent,
            subsequent_indent=indent,
        )
        for label, key in keys.items()
    )


def _row(label: str, declared: Mapping[str, Key], everyone: int) -> str:
    """`declared` has the key for each data set or network that has it."""
    owners: dict[str, list[str]] = {}
    for name, key in declared.items():
        owners.setdefault(f"`{key.default!r}`", []).append(name)
    defaults = (
        value if len(names) == everyone else f"{value} in {', '.join(names)}"
        for value, names in owners.items()
    )
    return f"| `{label}` | {'<br>'.join(defaults)} | {_allowed(key)} | {key.meaning} |"


def page() -> str:
    """A table for each section."""
    header = "| key | default | range | meaning |\n|---|---|---|---|"
    lines = [INTRODUCTION, "", header, _row("seed", {"": SEED_KEY}, 1)]
    for section in (*NAMED, *SECTIONS):
        names = BUILT_IN[section] if section in NAMED else [""]
        rows: dict[tuple[str, str], dict[str, Key]] = {}
        for name in names:
            for label, key in section_keys(section, name).items():
                rows.setdefault((f"{section}.{label}", key.meaning), {})[name] = key
        lines += ["", f"## `{section}`", "", header]
        lines += [_row(label, declared, len(names)) for (label, _), declared in rows.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
