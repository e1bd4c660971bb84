import io
import struct
import time
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from intake import encode, picture
from PIL import Image, ImageOps

from distlnl.data.decode import BadImage, check, decode

# Smooth, so that lossy formats come close, and unlike each of its own flips and turns.
Y, X = np.mgrid[:48, :64]
PIXELS = np.stack([X * 4, Y * 5, 255 - X - Y * 2], axis=2).astype(np.uint8)
REFERENCE = Image.fromarray(PIXELS)
JPEG = encode(REFERENCE, "JPEG", quality=95)


def distance(pixels, expected):
    expected = np.asarray(expected)
    assert pixels.shape == expected.shape and pixels.dtype == np.uint8
    assert pixels.flags.c_contiguous
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *(("RGB", kind, {}) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "PPM")),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [ImageOps.invert(REFERENCE)]}),
        ("P", "GIF", {"save_all": True, "append_images": [ImageOps.invert(REFERENCE)]}),
        ("CMYK", "JPEG", {}),
        ("CMYK", "TIFF", {}),
        ("L", "JPEG", {}),
        ("P", "PNG", {}),
        ("1", "PNG", {}),
    ],
)
def test_every_format_and_mode_becomes_rgb(mode, kind, options):
    image = REFERENCE.convert(mode)
    data = encode(image, kind, **options)
    assert distance(decode(memoryview(data)), image.convert("RGB")) < 4
    assert check(data) == 64


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bit_grey_is_scaled_not_clipped(kind):
    grey = Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)
    assert distance(decode(encode(grey, kind)), PIXELS[..., [0, 0, 0]]) == 0


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP")])
def test_transparency_lies_on_white(mode, kind):
    alpha = np.array([[0, 128, 255]], np.uint8)
    image = Image.fromarray(np.dstack([alpha * 0] * 3 + [alpha])).convert(mode)
    assert decode(encode(image, kind, lossless=True))[0, :, 1].tolist() == [255, 127, 0]


def test_a_transparent_palette_entry_is_white():
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([0, 0, 0, 9, 8, 7])
    assert decode(encode(image, "PNG", transparency=0)).tolist() == [[[255] * 3, [9, 8, 7]]]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(9))
def test_exif_orientation_is_applied_as_pillow_applies_it(kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x010F], exif[0x0112] = "maker", orientation
    data = encode(REFERENCE, kind, exif=exif)
    assert distance(decode(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data)))) < 1


@pytest.mark.parametrize(
    ("shortest", "side"), [(None, 48), (100, 48), (24.5, 48), (24, 24), (13, 24), (12, 12), (1, 6)]
)
def test_a_jpeg_is_reduced_no_further_than_asked(shortest, side):
    assert distance(decode(JPEG, shortest), REFERENCE.resize((side * 4 // 3, side))) < 8


@pytest.mark.parametrize("marker", [b"\xff\xdb", b"\xff\xd9"])
def test_stray_bytes_in_a_jpeg_cost_no_pixel_and_print_nothing(marker, capfd):
    data = JPEG.replace(marker, b"stray bytes, as cameras leave" + marker, 1)
    assert distance(decode(data + b"padding"), decode(JPEG)) == 0
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
        (JPEG[:30], "cut short"),
        (JPEG[:-200], "cut short"),
        (JPEG[:-200] + b"\xff\xd9", "cut short"),
        (picture(0, "PNG")[:-100], "cut short"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused_with_a_reason(data, reason, capfd):
    for read in (decode, check):
        with pytest.raises(BadImage, match=reason):
            read(data)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("side", [11_000, 50_000])
def test_huge_images_are_refused_from_their_header(side):
    png = picture(0, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    frame = JPEG.index(b"\xff\xc0") + 5
    started = time.process_time()
    for data in (
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        JPEG[:frame] + struct.pack(">HH", side, side) + JPEG[frame + 4 :],
    ):
        with pytest.raises(BadImage, match="more than 100,000,000 pixels"):
            decode(data)
    assert time.process_time() - started < 1


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP"]), st.integers(0, 700), st.integers(1, 255))
def test_what_packing_accepts_training_can_decode(kind, place, flip):
    data = bytearray(picture(1, kind))
    data[place % len(data)] ^= flip
    try:
        side = check(bytes(data))
    except BadImage:
        with pytest.raises(BadImage):
            decode(bytes(data))
    else:
        assert max(decode(bytes(data)).shape[:2]) == side
