"""Read back what a picture shows."""

import numpy as np


def parts(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def marks(ax, gid):
    (artist,) = parts(ax, gid)
    return np.asarray(artist.get_offsets())


def vertices(contour):
    return np.vstack([path.vertices for path in contour.get_paths()])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def note(ax):
    return " ".join(" ".join(text.get_text().split()) for text in parts(ax, "note"))


def cells(ax):
    """Return the centre and the value of each cell of the image."""
    (image,) = ax.images
    values, (left, right, bottom, top) = image.get_array(), image.get_extent()
    xs = np.linspace(left, right, 2 * values.shape[1] + 1)[1::2]
    ys = np.linspace(bottom, top, 2 * values.shape[0] + 1)[1::2]
    return np.column_stack([each.ravel() for each in np.meshgrid(xs, ys)]), values.ravel()


def assert_same_rows(first, second):
    first, second = (rows[np.lexsort(rows.T)] for rows in (np.asarray(first), np.asarray(second)))
    np.testing.assert_allclose(first, second, atol=1e-9)
