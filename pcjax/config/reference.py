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


def _table(title: str, keys: Mapping[str, Key]) -> str:
    rows = [
        f"| `{label}` | `{key.default!r}` | {_allowed(key)} | {key.meaning} |"
        for label, key in keys.items()
    ]
    return "\n".join([title, "", "| key | default | range | meaning |", "|---" * 4 + "|", *rows])


def page() -> str:
    """A table for each section. Keys that several data sets or networks share stand once."""
    tables = [_table("## The run", {"seed": SEED_KEY})]
    for section in SECTIONS:
        keys = {f"{section}.{label}": key for label, key in section_keys(section).items()}
        tables.append(_table(f"## `{section}`", keys))
    for section in NAMED:
        users: dict[tuple[str, str], tuple[Key, list[str]]] = {}
        for name in BUILT_IN[section]:
            for label, key in list(section_keys(section, name).items())[1:]:
                identity = f"{section}.{label}", f"{key.default} {key.meaning}"
                users.setdefault(identity, (key, []))[1].append(name)
        groups: dict[tuple[str, ...], dict[str, Key]] = {}
        for (label, _), (key, names) in users.items():
            groups.setdefault(tuple(names), {})[label] = key
        tables.append(
            f"## `{section}`\n\n`{section}.name`: {section_keys(section, name)['name'].meaning}"
        )
        for group in sorted(groups, key=len, reverse=True):
            title = "all" if len(group) == len(BUILT_IN[section]) else ", ".join(group)
            tables.append(_table(f"### For {title}", groups[group]))
    return "\n\n".join([INTRODUCTION, *tables])


if __name__ == "__main__":
    print(page())
