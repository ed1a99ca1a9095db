"""A small hybrid segmenter on synthetic rooms. It needs no data, and about a minute.

pcjax --config=demo_rooms
"""

from pcjax.config import base_config, load_config


def get_config():
    config = base_config("synthetic_rooms", "hybrid_segment")
    recipe = load_config("folder_hybrid")
    config.update({part: recipe[part].to_dict() for part in ("augment", "loss", "optimizer")})
    config.data.update(examples=8, num_points=1024, block_size=2.0, features="colors")
    config.model.update(cell_size=0.25, block_dilations=(2,))
    config.train.update(batch_size=8, steps=200, norm_decay=0.9)
    config.eval.every_epochs = 0
    return config
