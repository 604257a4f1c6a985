"""Batches for JAX. On a GPU the cohort stays in device memory, and its altered maps are computed and scaled there."""

import math
from functools import partial

import jax
import numpy as np
from jax import numpy as jnp

from bids_cnn.models.interface import EditedImages, Samples
from bids_cnn.models.training import INFERENCE_BATCH_SIZE, Loader

_MAX_MEMORY_FRACTION = 1 / 16
"""Of the device's memory, for one array of images. Several workers share a device, and each holds up to three."""
_MIN_EDIT_LENGTH = 2**15
"""A batch's edits are padded to a power of two of at least this many voxels, since each length is compiled."""


def get_max_resident_bytes() -> float:
    """Return the size limit of an array of images in device memory, which is 0 on a CPU."""
    statistics = jax.devices()[0].memory_stats() or {}
    return float(statistics.get("bytes_limit", 0) * _MAX_MEMORY_FRACTION)


def split_into_equal_batches(sample_count: int) -> list[np.ndarray]:
    """Split ``range(sample_count)`` into batches of one size, by repeating the last index. Each size is compiled.

    >>> [batch.tolist() for batch in split_into_equal_batches(10)]
    [[0, 1, 2, 3, 4, 5, 6, 7], [8, 9, 9, 9, 9, 9, 9, 9]]
    """
    size = min(INFERENCE_BATCH_SIZE, sample_count)
    indices = np.arange(math.ceil(sample_count / size) * size)
    return list(np.minimum(indices, sample_count - 1).reshape(-1, size))


@jax.jit
def _gather(images: jax.Array, indices: jax.Array) -> jax.Array:
    return images[indices]


@jax.jit
def _apply_edits(sources: jax.Array, voxels: jax.Array, factors: jax.Array, is_clipped: jax.Array) -> jax.Array:
    """Multiply ``voxels``, which are flat indices into the batch, by ``factors``. Indices past its end are ignored."""
    edited = sources.ravel().at[voxels].multiply(factors, mode="drop").reshape(len(sources), -1)
    ceilings = jnp.where(is_clipped, sources.max(axis=(1, 2, 3, 4)), jnp.inf)
    return jnp.minimum(edited, ceilings[:, None]).reshape(sources.shape)


@jax.jit
def _compute_levels(images: jax.Array) -> jax.Array:
    """Compute ``scaling.level`` of each image, as (batch,)."""
    values = images[:, ::2, ::2, ::2].reshape(len(images), -1)
    is_positive = values > 0
    counts = is_positive.sum(axis=1)
    ordered = jnp.sort(jnp.where(is_positive, values, jnp.inf), axis=1, stable=False)
    return jnp.where(counts > 0, ordered[jnp.arange(len(images)), counts // 2], 1)


@partial(jax.jit, static_argnames=("box", "limit"))
def _scale_images(
    images: jax.Array,
    levels: jax.Array | None,
    centre: jax.Array,
    gain: jax.Array,
    box: tuple[tuple[int, int], ...],
    limit: float,
) -> jax.Array:
    """Apply the ``Scaling`` with these fields to a batch."""
    images = images[(slice(None), *(slice(*ends) for ends in box))]
    if levels is not None:
        images = images / levels.reshape(-1, 1, 1, 1, 1)
    scaled = (images - centre) * gain
    if limit:
        return limit * jnp.tanh(scaled / limit)
    return scaled


def _make_editing_loader(edited: EditedImages) -> Loader:
    """Upload the source images once. Each batch then uploads only the indices and factors of its altered voxels."""
    cohort = jax.device_put(np.stack([edited.get_source(index) for index in range(edited.source_count)]))
    voxel_count = math.prod(cohort.shape[1:])
    scaling = edited.scaling
    assert scaling is not None
    centre, gain = jax.device_put((scaling.centre, scaling.gain))
    box = tuple(map(tuple, scaling.box.tolist()))

    def load(indices: np.ndarray, rng: np.random.Generator | None) -> jax.Array:
        edits = [edited.get_edit(index, rng) for index in indices.tolist()]
        length = sum(len(edit.voxels) for edit in edits)
        padded_length = max(_MIN_EDIT_LENGTH, 1 << length.bit_length())
        voxels = np.full(padded_length, len(edits) * voxel_count, np.int32)
        factors = np.ones(padded_length, np.float32)
        np.concatenate([edit.voxels + row * voxel_count for row, edit in enumerate(edits)], out=voxels[:length])
        np.concatenate([edit.factors for edit in edits], out=factors[:length])

        sources = _gather(cohort, np.array([edit.source_index for edit in edits], np.int32))
        images = _apply_edits(sources, voxels, factors, np.array([edit.is_clipped for edit in edits]))
        levels = None
        if scaling.levelled and edited.uses_source_level:
            levels = _compute_levels(sources)
        elif scaling.levelled:
            levels = _compute_levels(images)
        return _scale_images(images, levels, centre, gain, box, scaling.limit)

    return load


def make_loader(samples: Samples, image_shape: tuple[int, ...], *, is_repeated: bool) -> Loader:
    """Choose how batches reach the device. Images that exceed ``get_max_resident_bytes`` are streamed from the host.

    Args:
        samples: Scaled images.
        image_shape: Of one scaled image, (x, y, z, channels).
        is_repeated: Whether each epoch requests identical images, which are then computed only once.

    Returns:
        The loader.
    """

    def load_from_host(indices: np.ndarray, rng: np.random.Generator | None) -> jax.Array:
        images, _ = samples.batch(indices, rng)
        return jax.device_put(images)

    max_bytes = get_max_resident_bytes()
    load: Loader = load_from_host
    if samples.edited and samples.edited.source_count * samples.edited.get_source(0).nbytes <= max_bytes:
        load = _make_editing_loader(samples.edited)
    if not is_repeated or len(samples) * math.prod(image_shape) * np.float32().nbytes > max_bytes:
        return load
    resident = jnp.concatenate([load(batch, None) for batch in split_into_equal_batches(len(samples))])
    return lambda indices, _: _gather(resident, indices.astype(np.int32))
