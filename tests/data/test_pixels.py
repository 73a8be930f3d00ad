"""Pictures of more than 8 bits, odd metadata, and Pillow's settings."""

import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageFile
from samples import PICTURE, png_file
from worlds import pixels_as_embeddings

from embedding_density import Index
from embedding_density.data.images.decode import decode

GREY = np.asarray(PICTURE.convert("L"), np.float32)
GREY = (GREY - GREY.min()) / np.ptp(GREY)


def saved(image, kind="TIFF", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def grey_of(content):
    return np.asarray(decode(content), float)[..., 0]


@pytest.mark.parametrize(
    ("black", "white", "kind"),
    [
        (0, 1.0004, "f4"),
        (-80, 0, "f4"),
        (-1, 1, "f4"),
        (0, 5, "f4"),
        (0, 1e-3, "f4"),
        (290, 310, "f4"),
        (-1000, 400, "i4"),
        (29_000, 30_000, "u2"),
    ],
)
def test_a_picture_in_any_units_keeps_its_contrast(black, white, kind):
    grey = grey_of(saved((black + GREY * (white - black)).astype(kind)))
    assert np.ptp(grey) > 200
    assert np.corrcoef(grey.ravel(), GREY.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    "hot", [np.s_[0, 0], np.s_[::9, ::7], np.s_[:, 5], np.s_[3:5, 3:5]], ids=["one", "many", "a column", "a cluster"]
)
def test_hot_pixels_do_not_change_the_scale(hot, tmp_path):
    frame = np.rint(GREY * 4095).astype("u2")
    frame[hot] = 65535
    color = png_file(
        tmp_path / "color.png", 64, 48, 16, [row.tobytes() for row in np.dstack([frame] * 3).astype(">u2")]
    )
    for content in (saved(frame, "PNG"), color.read_bytes()):
        assert np.abs(grey_of(content) - 255 * GREY)[frame < 65535].max() < 0.6


def test_small_bright_spots_and_a_fill_value():
    cells = np.random.default_rng(0).integers(0, 200, (500, 500)).astype("u2")
    cells[10:17, 10:17] = 30_000
    assert grey_of(saved(cells))[12, 12] == round(30_000 / 257)
    clipped = GREY.copy()
    clipped[:, :10] = -9999
    assert np.abs(grey_of(saved(clipped)) - 255 * GREY)[:, 10:].max() < 0.6


@pytest.mark.parametrize(("kind", "black", "white"), [("u2", 0, 4095), ("f4", -80, 0)])
def test_frames_of_one_camera_get_one_scale(tmp_path, kind, black, white):
    def frame(exposure):
        return Image.fromarray((black + GREY * exposure * (white - black)).astype(kind))

    seen = []
    exposures = [0.1, 0.2, *np.linspace(0.5, 1, 10)]
    Index.build(list(map(frame, exposures)), tmp_path / "index", embedder=pixels_as_embeddings)
    index = Index.open(tmp_path / "index", embedder=lambda images: seen.extend(images) or pixels_as_embeddings(images))
    assert index.score([frame(0.1), frame(0.2), frame(0.5)], neighbors=1).distance.max() < 1e-4
    dim, brighter, bright = (np.mean(image) for image in seen[-3:])
    assert (brighter / dim, bright / dim) == pytest.approx((2, 5), rel=0.05)


@pytest.mark.parametrize("white", [4095, 65535])
def test_white_is_zero(white):
    content = saved(np.rint((1 - GREY) * white).astype("u2"))
    entry = struct.pack("<HHIH", 262, 3, 1, 1)
    assert np.abs(grey_of(content.replace(entry, entry[:-2] + bytes(2))) - 255 * GREY).max() < 0.6


def tags(*entries):
    """An EXIF block that turns the picture by half, with these further entries."""
    listed = [struct.pack("<HHI4s", *entry) for entry in ((274, 3, 1, b"\3"), *entries)]
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(listed)) + b"".join(listed) + bytes(4)


def with_chunk(kind, content, checksum=None):
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum or zlib.crc32(kind + content))
    whole = saved(PICTURE, "PNG", exif=tags())
    return whole[:33] + chunk + whole[33:]


def with_segment(marker, content):
    whole = saved(PICTURE, "JPEG", exif=tags(), quality=95)
    return whole[:2] + struct.pack(">BBH", 255, marker, len(content) + 2) + content + whole[2:]


def with_tiff_tag(tag, kind, value):
    whole = saved(PICTURE, tiffinfo={274: 3, 65000: 1})
    at = whole.index(struct.pack("<H", 65000))
    return whole[:at] + struct.pack("<HHI4s", tag, kind, 1 + 2 * (kind == 2), value) + whole[at + 12 :]


ODD = {
    **{
        f"{kind}, a number as text": saved(PICTURE, kind, exif=tags((282, 2, 3, b"72")), quality=95)
        for kind in ("JPEG", "PNG", "WEBP")
    },
    "a pointer to nowhere": saved(PICTURE, "JPEG", exif=tags((34665, 4, 1, b"\xff\xff\xff")), quality=95),
    "a comment's wrong checksum": with_chunk(b"tEXt", b"a\0b", 1),
    "a huge comment": with_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(3 << 20))),
    "a short resolution": with_chunk(b"pHYs", b"1"),
    "an unknown compression of a profile": with_chunk(b"iCCP", b"a\0\7b"),
    "a short JFIF header": with_segment(0xE0, b"JFIF"),
    "a short profile": with_segment(0xE2, b"ICC_PROFILE\0"),
    "a short Adobe segment": with_segment(0xEE, b"Adobe"),
    "AVIF's EXIF with no header": saved(PICTURE, "AVIF", exif=tags((305, 2, 2, b"x"))).replace(
        b"Exif\0\0II*", b"Exif\0\0???"
    ),
    "XMP as a number": with_tiff_tag(700, 3, b"\1"),
    "a TIFF's pointer as text": with_tiff_tag(34665, 2, b"ab"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("content", ODD.values(), ids=ODD)
def test_odd_metadata_costs_neither_the_pixels_nor_their_orientation(content):
    assert np.abs(np.asarray(decode(content), float) - np.asarray(PICTURE)[::-1, ::-1]).mean() < 4


def test_importing_leaves_pillows_settings_alone():
    script = "from PIL import Image; from embedding_density import Gate; print(Image.MAX_IMAGE_PIXELS)"
    assert int(subprocess.check_output([sys.executable, "-c", script])) == 1024**3 // 4 // 3  # Pillow's default


@pytest.mark.filterwarnings("ignore")
def test_overlapping_runs_leave_pillows_settings_alone(tmp_path, monkeypatch):
    index = Index.build([PICTURE], tmp_path / "index", embedder=pixels_as_embeddings)
    for number in range(20):
        PICTURE.resize((400, 400)).save(tmp_path / f"{number}.tif")
    (tmp_path / "cut.jpg").write_bytes(saved(PICTURE.resize((300, 300)), "JPEG")[:3000])
    files = [*tmp_path.glob("*.tif"), tmp_path / "cut.jpg"]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 70_000)
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(index.score, [files] * 8):
            assert list(map(bool, scores.problem)) == [False] * 20 + [True]
    assert (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS) == (True, 70_000)
