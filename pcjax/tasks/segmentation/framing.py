from pcjax.geometry import frames


def find_frame(labeller, cloud, options, name):
    return frames.Frame(options.up or labeller.settings.up, *(cloud.stored.units() or ()))
