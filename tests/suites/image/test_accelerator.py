"""The TPU or CUDA image, on a machine that has no such chip."""

import os


def test_it_refuses_to_fall_back_to_the_cpu(image):
    platform = os.environ["PLATFORM"]
    plugin = {"tpu": "libtpu", "gpu": "jax_plugins.xla_cuda13"}[platform]
    find = f"import importlib.util; assert importlib.util.find_spec('{plugin}')"
    assert image.run("-c", find, entrypoint=["python"]).returncode == 0

    ended = image.run("serve", "--host", "127.0.0.1")
    assert ended.returncode == 1
    assert f"Error: The platform '{platform}' is not available." in ended.stderr
