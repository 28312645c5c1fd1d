"""A key's initial row: a pure function of the initializer and the key.

Only integer hashing and correctly rounded float64 arithmetic are used, so every machine and
release gives the same bits. Golden vectors in the tests pin them.
"""

from statistics import NormalDist
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tpu.arrays import Bytes, Floats, Int64s
from tpu.engine.hashing import GOLDEN, hash_key, mix
from tpu.engine.keys import Keys
from tpu.engine.model import Model, NonNegative
from tpu.native import BOOL, FLOAT, UINT, kernel, reads, writes

Quantiles: TypeAlias = NDArray[np.float64]
"""A distribution's inverse CDF at evenly spaced points, joined by straight lines."""


def _truncated_normal_quantiles() -> Quantiles:
    normal = NormalDist()
    points = np.linspace(normal.cdf(-2), normal.cdf(2), 1025)
    # Rounding to 20 bits hides any difference between maths libraries.
    return np.array([round(normal.inv_cdf(point) * 2**20) / 2**20 for point in points])


_UNIFORM = np.array([-1.0, 1.0])
_TRUNCATED_NORMAL = _truncated_normal_quantiles()


class Distribution(NamedTuple):
    seed: np.uint64
    quantiles: Quantiles
    scale: float


class Initializer(Model):
    @property
    def distribution(self) -> Distribution | None:
        """None for zeros."""
        return None

    def rows(self, keys: Keys, dim: int) -> Floats:
        out = np.zeros((len(keys), dim), np.float32)
        if distribution := self.distribution:
            draw(keys.words, keys.text, keys.strings, *distribution, out)
        return out

    @property
    def bound(self) -> float:
        """No value is further from zero."""
        return 0.0

    def with_defaults(self, *, seed: int, scale: float) -> Self:
        return self.model_copy(
            update={
                name: seed if name == "seed" else scale for name, value in self if value is None
            }
        )


class Zeros(Initializer):
    type: Literal["zeros"] = "zeros"


class _Random(Initializer):
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    """Defaults to the CRC-32 of the table's name."""

    def _scaled(self, quantiles: Quantiles, scale: float | None) -> Distribution:
        assert self.seed is not None and scale is not None, "defaults are filled in at creation"
        return Distribution(np.uint64(self.seed % 2**64), quantiles, scale)


class Uniform(_Random):
    """Uniform between -limit and limit."""

    type: Literal["uniform"] = "uniform"
    limit: NonNegative | None = None
    """Defaults to 1/√dim."""

    @property
    def distribution(self) -> Distribution:
        return self._scaled(_UNIFORM, self.limit)

    @property
    def bound(self) -> float:
        return self.limit or 0.0


class TruncatedNormal(_Random):
    """Normal, cut at two `stddev`."""

    type: Literal["truncated_normal"] = "truncated_normal"
    stddev: NonNegative | None = None
    """Defaults to 1/√dim."""

    @property
    def distribution(self) -> Distribution:
        return self._scaled(_TRUNCATED_NORMAL, self.stddev)

    @property
    def bound(self) -> float:
        return 2 * (self.stddev or 0.0)


AnyInitializer: TypeAlias = Annotated[
    Zeros | Uniform | TruncatedNormal, Field(discriminator="type")
]


@kernel(reads("int64"), reads("uint8"), BOOL, UINT, reads("float64"), FLOAT, writes("float32", 2))
def draw(
    words: Int64s,
    text: Bytes,
    strings: bool,
    seed: Any,
    quantiles: Quantiles,
    scale: float,
    out: Floats,
) -> None:
    # Unmixed, seed s + 1 would give key k the row that seed s gives key k + 1.
    seed = mix(seed + GOLDEN)
    step = (len(quantiles) - 1) / 2**32
    for at in range(len(words)):
        stream = hash_key(words, text, strings, at, seed)
        for column in range(out.shape[1]):
            bits = mix(stream + np.uint64(column + 1) * GOLDEN) >> np.uint64(32)
            position = (np.float64(bits) + 0.5) * step
            knot = np.uint32(position)
            low, high = quantiles[knot], quantiles[knot + np.uint32(1)]
            out[at, column] = scale * (low + (position - knot) * (high - low))
