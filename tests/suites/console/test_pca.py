"""pca.js against NumPy's SVD, on the matrices where an iterative method goes wrong."""

import json

import numpy as np

RANDOM = np.random.default_rng(2)
ANGLES = np.linspace(0, 2 * np.pi, 60, endpoint=False)
MATRICES = {
    "noise, whose variances are all close": RANDOM.normal(size=(1000, 300)),
    "wide": RANDOM.normal(size=(20, 4000)),
    "far from the origin": 1e6 + RANDOM.normal(size=(50, 4)),
    "huge": 1e38 * RANDOM.normal(size=(50, 4)),
    "tiny": 1e-44 * RANDOM.normal(size=(50, 4)),
    "one outlier": np.vstack([RANDOM.normal(size=(50, 4)), [1e5, 0, 0, 0]]),
    "equal variances": np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1),
    "one-hot": np.eye(30),
    "on a line": np.outer(RANDOM.normal(size=40), [1, 2, 3]),
    "one column": RANDOM.normal(size=(9, 1)),
    "two rows": RANDOM.normal(size=(2, 5)),
    "one row": RANDOM.normal(size=(1, 5)),
    "equal rows": np.full((1000, 3), 0.1),
    "zeros": np.zeros((5, 3)),
}
PROJECT = "async rows => (await import('/console/pca.js')).project(JSON.parse(rows))"


def test_it_finds_the_first_two_components(console, server):
    console.open(server, "absent")
    for name, matrix in MATRICES.items():
        found = console.page.evaluate(PROJECT, json.dumps(matrix.tolist()))
        centred = matrix - matrix[0]
        centred -= centred.mean(axis=0)
        singular = np.append(np.linalg.svd(centred, compute_uv=False), 0)
        scale = singular[0] or 1
        points, centred, top = np.array(found["points"]) / scale, centred / scale, singular / scale
        assert singular[0] or not points.any(), name
        # Put so that it also holds where equal variances leave a choice of axes.
        np.testing.assert_allclose(points.T @ points, np.diag(top[:2] ** 2), 0, 1e-5, err_msg=name)
        again = centred @ (centred.T @ points)
        np.testing.assert_allclose(again, points * top[:2] ** 2, 0, 1e-4, err_msg=name)
        shares = top[:2] ** 2 / ((top**2).sum() or 1)
        np.testing.assert_allclose(found["shares"], shares, 1e-4, 1e-12, err_msg=name)
