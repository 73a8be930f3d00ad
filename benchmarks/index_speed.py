"""A folder of photos to a stored index, beside transformers in float32 with batches of 32.

Usage: index_speed.py [MODEL]. Loading the models is left out on both sides.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from common import heading, large_photos, machine, row, scaled, timed
from PIL import Image
from suites import data_folder

from embedding_density import Index
from embedding_density.models.fingerprint import load_recorded

ROUNDS = scaled(2, 1)


def main(name):
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    loaded = load_recorded(name, "embedder", "cpu")

    def peer(files):
        with torch.inference_mode():
            batches = (
                [Image.open(file).convert("RGB") for file in files[at : at + 32]] for at in range(0, len(files), 32)
            )
            return np.concatenate([model(**processor(batch, return_tensors="pt")).pooler_output for batch in batches])

    def ours(folder, path):
        return Index.build(folder, path, embedder=loaded)

    print(machine())
    heading(name, "images", "transformers, a second", "ours, a second", "ratio", "lowest cosine")
    with tempfile.TemporaryDirectory() as scratch:
        for title, folder in inputs(Path(scratch)).items():
            files = sorted(folder.iterdir())
            peer(files[:2])
            runs = [(timed(peer, files), timed(ours, folder, f"{folder}.{turn}")) for turn in range(ROUNDS)]
            theirs, mine = (min(run[side][0] for run in runs) for side in (0, 1))
            (_, expected), (_, index) = runs[0]
            cosines = torch.cosine_similarity(torch.tensor(expected), torch.tensor(index.vectors).float())
            row(
                title,
                len(files),
                f"{len(files) / theirs:.2f}",
                f"{len(files) / mine:.2f}",
                f"{theirs / mine:.2f}x",
                f"{cosines.min():.5f}",
            )


def inputs(scratch):
    photos = sorted((data_folder() / "photos").iterdir())
    folders = {
        "ImageNet photos": scratch / "photos",
        "12-megapixel photos": scratch / "large",
        "12 megapixels of fine texture": scratch / "fine",
    }
    for folder in folders.values():
        folder.mkdir()
    for file in [*photos, *sorted(data_folder().glob("dogs/base/*/*"))[::12][: 128 - len(photos)]]:
        shutil.copy(file, scratch / "photos")
    large_photos(photos[:32], scratch / "large")
    # Enlarged photos are smooth. Tiles at their own size show what shrinking early can cost.
    for file in sorted(data_folder().glob("textures/**/*.jpg"))[::6]:
        tile = np.asarray(Image.open(file).convert("RGB"))
        tiled = np.tile(tile, (1 + 3000 // tile.shape[0], 1 + 4000 // tile.shape[1], 1))[:3000, :4000]
        Image.fromarray(tiled).save(scratch / "fine" / f"{file.parent.name}-{file.name}", quality=92)
    return folders


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "facebook/dinov2-base")
