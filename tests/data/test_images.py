import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from samples import PICTURE, png_file
from worlds import pixels_as_embeddings

from embedding_density import Index
from embedding_density.data.images.decode import Unreadable, decode


def gap(path, picture=PICTURE):
    return np.abs(np.asarray(decode(str(path)), float) - np.asarray(picture.convert("RGB"))).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
def test_every_format_under_a_wrong_extension(tmp_path, kind):
    PICTURE.save(tmp_path / "picture.JPG", kind)
    assert gap(tmp_path / "picture.JPG") < 6


@pytest.mark.parametrize("kind", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # the turn that undoes it
    turned = PICTURE.copy()
    turned.info["exif"] = exif.tobytes()
    stored = ImageOps.exif_transpose(turned)
    exif[0x0112] = orientation
    stored.save(tmp_path / f"picture.{kind}", exif=exif, quality=95) if kind != "tiff" else stored.save(
        tmp_path / "picture.tiff", exif=exif
    )
    assert gap(tmp_path / f"picture.{kind}") < 4


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "jpg"), ("CMYK", "tif"), ("L", "png"), ("LA", "png"), ("RGBA", "png"), ("P", "png")]
)
def test_color_modes(tmp_path, mode, kind):
    PICTURE.convert(mode).save(tmp_path / f"picture.{kind}")
    assert gap(tmp_path / f"picture.{kind}", PICTURE.convert(mode)) < 3


def test_what_lies_under_transparent_pixels_is_not_seen(tmp_path):
    hidden = PICTURE.copy()
    hidden.putalpha(0)
    hidden.save(tmp_path / "picture.png")
    assert gap(tmp_path / "picture.png", Image.new("RGB", PICTURE.size, "white")) == 0


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_sixteen_bits_however_much_of_the_range_is_used(tmp_path, white):
    grey = PICTURE.convert("L")
    for kind in ("png", "tif"):
        Image.fromarray(np.rint(np.asarray(grey) / 255 * white).astype(np.uint16)).save(tmp_path / f"grey.{kind}")
        assert gap(tmp_path / f"grey.{kind}", grey) < 0.6
    color = np.rint(np.asarray(PICTURE) / 255 * white).astype(">u2")
    assert gap(png_file(tmp_path / "color.png", 64, 48, 16, [row.tobytes() for row in color])) < 0.6


@pytest.mark.parametrize("kind", ["tif", "gif", "webp"])
def test_the_first_of_several_frames(tmp_path, kind):
    PICTURE.save(tmp_path / f"frames.{kind}", save_all=True, append_images=[ImageOps.invert(PICTURE)])
    assert gap(tmp_path / f"frames.{kind}") < 6


@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "bmp", "gif", "avif", "tif"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_truncated_files_are_unreadable(tmp_path, kind, kept):
    path = tmp_path / f"picture.{kind}"
    PICTURE.resize((300, 300)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(Unreadable):
        decode(str(path))


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    with pytest.raises(Unreadable, match="limit"), pytest.warns(Image.DecompressionBombWarning):
        decode(str(png_file(tmp_path / "huge.png", 20_000, 20_000, 8, [])))


def test_real_files_of_one_picture_agree(real_data, tmp_path):
    index = Index.build(real_data / "formats", tmp_path / "index", embedder="facebook/dinov2-small")
    assert not index.changes.unreadable
    vectors = dict(zip(index.ids, index.vectors.astype(np.float32), strict=True))
    for prefix in ("exif/", "avif/kimono", "tiff/flower-rgb", "tiff/flower-minisblack"):
        same = np.array([vector for name, vector in vectors.items() if name.startswith(prefix)])
        assert len(same) > 1
        assert (same @ same.T).min() > 0.99


@pytest.mark.parametrize("deflated", [False, True])
def test_a_twelve_bit_color_tiff(tmp_path, deflated):
    pixels = np.rint(np.asarray(PICTURE) / 255 * 4095).astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if deflated else pixels
    tags = {256: 64, 257: 48, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 122, 277: 3, 278: 48, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    (tmp_path / "color.tif").write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + pixels)
    assert gap(tmp_path / "color.tif") < 0.6


def test_a_truncated_heic_is_unreadable(real_data, tmp_path):
    whole = (real_data / "formats/heif/RGB_8__128x128.heif").read_bytes()
    (tmp_path / "cut.heic").write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(Unreadable):
        decode(str(tmp_path / "cut.heic"))


def test_a_training_scripts_lenience_makes_no_half_grey_embedding(tmp_path, monkeypatch):
    path = tmp_path / "picture.jpg"
    PICTURE.resize((300, 300)).save(path)
    index = Index.build(path, tmp_path / "index", embedder=pixels_as_embeddings)
    path.write_bytes(path.read_bytes()[:3000])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert "truncated" in index.score(path).problem[0]
    assert ImageFile.LOAD_TRUNCATED_IMAGES
