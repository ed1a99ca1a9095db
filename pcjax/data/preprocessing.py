"""How a cloud becomes a network's input. A saved model carries this."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Clouds are centred, scaled to the unit ball and brought to `num_points` points."""

    num_points: int
    up: str  # "y" or "z"
    features: tuple[str, ...] = ()  # per-point fields beside xyz; "normals" comes first
