import jax
import numpy as np

from pcjax.runtime import parallel


def test_the_devices_never_read_an_empty_input(monkeypatch):
    """JAX 0.11.2 would crash, and plain xyz has features of width 0."""
    real_pmap, read = jax.pmap, []

    def pmap(function, *settings, **keywords):
        def call(*inputs):
            program = real_pmap(function, *settings, **keywords)
            text = program.lower(*inputs).as_text()
            read.append("x0xf32" in text.partition("@main(")[2].partition("->")[0])
            return program(*inputs)

        return call

    def total(scale, batch):
        return scale * sum(part.sum(1) for part in batch)

    monkeypatch.setattr(jax, "pmap", pmap)
    batch = np.ones((8, 3), "f4"), np.ones((8, 0), "f4")
    assert parallel.parallel_map(total)(np.float32(2), batch)().tolist() == [6] * 8
    state = parallel.DeviceState({"scale": np.float32(2)})
    assert state.compile(lambda s, x: (s, total(s["scale"], x)[0]))(batch) == 6
    assert read == [False, False]
