"""Figure 6: an affine map of colours, with pixels as samples and the region as confounder.

The photograph is scikit-learn's china.jpg (by danielbuechele, CC BY 2.0). Its sky is every pixel whose three channels
average above 170 and that is joined to the top edge; the rest is ground. The target is the top two thirds, which are
mostly sky. The source is the bottom three quarters, mostly ground, under a known evening tint. Prints the rMSE from
the untinted pixels, in levels of 255.
"""

from pathlib import Path

import numpy as np
from common import CATEGORICAL, arguments, fit, rmse, show
from matplotlib.figure import Figure
from scipy import ndimage
from sklearn.datasets import load_sample_image

TINT = np.array([[0.9, 0.1, 0.0], [0.1, 0.6, 0.05], [0.0, 0.05, 0.45]]), np.array([25, 10, 15])


def find_sky(image):
    patches, _ = ndimage.label(image.mean(axis=2) > 170)
    return np.isin(patches, patches[0]) & (patches > 0)


def draw(images, path):
    figure = Figure((16, 5), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(2, 4).flat, images.items(), strict=True):
        axes.imshow(np.clip(image / 255, 0, 1))
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


if __name__ == "__main__":
    args = arguments(__doc__, plot={"type": Path, "help": "an image file to draw the results in"})
    photograph = load_sample_image("china.jpg").astype(float)
    sky, height = find_sky(photograph), len(photograph)
    top, bottom = slice(2 * height // 3), slice(height // 4, None)
    target, truth = photograph[top], photograph[bottom]
    source = truth @ TINT[0].T + TINT[1]
    sides = source.reshape(-1, 3), target.reshape(-1, 3), sky[bottom].ravel(), sky[top].ravel()
    print(f"Sky: {sides[2].mean():.0%} of the source, {sides[3].mean():.0%} of the target")
    results = {"Before": source}
    for method in CATEGORICAL:
        results[method] = fit(method, *sides, transform_type="affine").transform(sides[0]).reshape(source.shape)
    rows = [{"method": method, "rMSE": rmse(image, truth)} for method, image in results.items()]
    show(rows, "method", None, "rMSE", 1)
    if args.plot:
        draw({"Target": target, "Truth": truth} | results, args.plot)
