import numpy as np
import safetensors.numpy

from app.store.encoding.tensors import pack, unpack


def test_it_and_the_safetensors_library_read_each_other():
    tensors = {
        str(dtype): np.arange(15).astype(dtype).reshape(3, 5)
        for dtype in ("u1", "f2", "i8", "u2", "f4", "i4")
    }
    tensors |= {"empty": np.empty((0, 4), "f4"), "strided": tensors["f4"][:, ::2]}
    theirs = safetensors.numpy.save({name: array.copy() for name, array in tensors.items()})
    ours = bytes(pack(tensors))
    for found in (safetensors.numpy.load(ours), unpack(ours), unpack(theirs)):
        assert found.keys() == tensors.keys()
        for name, array in tensors.items():
            np.testing.assert_array_equal(found[name], array, strict=True)
            assert found[name].flags.aligned
