"""Image files to upright RGB pixels. Packing, training and prediction all decode here."""

import io
import re
import struct
import warnings

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

MAX_PIXELS = 100_000_000
MAX_BYTES = 256 * 2**20

SIGNATURE_BYTES = 16
# An allow-list: Pillow knows formats, EPS among them, that it hands to outside programs.
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "avif": rb"....ftypavi[fs]",
    "ppm": rb"P[1-6]\s",
}
_SIGNATURE = re.compile(b"|".join(b"(%b)" % each for each in _SIGNATURES.values()), re.DOTALL)
_PILLOW_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM"]
_ORIENTATION = 0x0112
_CUT = "the image is cut short or damaged"
_TOO_LARGE = f"the image has more than {MAX_PIXELS:,} pixels"

# Pillow warns of odd metadata in files that decode well, which scraped data has by the thousand.
warnings.filterwarnings("ignore", module=r"PIL\.")


class BadImage(Exception):
    """The bytes are not a usable image. The message is the reason, fit for a `drop` row."""


def decode(data: bytes | memoryview, shortest: float | None = None) -> np.ndarray:
    """The first picture of an image file: upright, RGB, uint8, contiguous, [H, W, 3].

    With `shortest`, a JPEG is reduced by 2, 4 or 8 while decoding if its shorter side stays at
    least that long. Transparent parts become white. Releases the GIL while it decodes.
    """
    data = memoryview(data).cast("B")
    decoded = _plain_jpeg(data, shortest, "RGB")
    if decoded is None:
        return _any_format(data)
    return _upright(decoded[0], _jpeg_orientation(data))


def decode_mask(data: bytes | memoryview) -> np.ndarray:
    """The class numbers [H, W] of a PNG: its grey values, or its palette's indices."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadImage(_TOO_LARGE)
            if image.mode not in ("P", "L", "1"):
                raise BadImage(
                    "the mask holds colours, not class numbers in 8-bit grey or a palette"
                )
            return np.asarray(image).astype(np.uint8)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise BadImage("the mask is not a whole PNG file") from None


def check(data: bytes | memoryview) -> int:
    """The longer side of an image that `decode` accepts. Reads all of it, as cheaply as it can."""
    data = memoryview(data).cast("B")
    decoded = _plain_jpeg(data, 1, "GRAY")
    return max(_any_format(data).shape[:2]) if decoded is None else decoded[1]


def suffix_of(head: bytes) -> str | None:
    """The usual suffix of the image format that a file's first bytes announce, if any."""
    match = _SIGNATURE.match(head)
    return list(_SIGNATURES)[match.lastindex - 1] if match and match.lastindex else None


def size_problem(size: int) -> str | None:
    """Why a file of this many bytes is refused unread, if it is."""
    if size > MAX_BYTES:
        return f"the file is larger than {MAX_BYTES >> 20} MiB"
    return None if size else "the file is empty"


def _plain_jpeg(
    data: memoryview, shortest: float | None, colours: str
) -> tuple[np.ndarray, int] | None:
    """Pixels as stored and the full longer side, or None unless this is a flawless JPEG.

    OpenCV wraps the same libjpeg-turbo, but it prints that library's warnings on stderr and
    returns a half-grey picture when the data ends early.
    """
    if data[:2] != b"\xff\xd8" or len(data) > MAX_BYTES:
        return None
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
        if height * width > MAX_PIXELS:
            raise BadImage(_TOO_LARGE)
        room = min(height, width) / shortest if shortest else 1
        factor = 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1
        pixels = simplejpeg.decode_jpeg(
            data, colours, min_height=-(-height // factor), min_width=-(-width // factor)
        )
    except (ValueError, KeyError) as error:  # KeyError: a chroma layout that it has no name for.
        if "premature end" in str(error).lower():
            raise BadImage(_CUT) from None
        return None
    return pixels, max(height, width)


def _jpeg_orientation(data: memoryview) -> int:
    """The EXIF orientation, or 1. Pillow would take longer than a small image takes to decode."""
    at = 2
    try:
        while data[at] == 0xFF and data[at + 1] != 0xDA:
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if data[at + 1] == 0xE1 and data[at + 4 : at + 9] == b"Exif\0":
                tiff = data[at + 10 : end]
                order = "<" if tiff[:2] == b"II" else ">"
                (table,) = struct.unpack_from(order + "I", tiff, 4)
                (entries,) = struct.unpack_from(order + "H", tiff, table)
                for entry in range(table + 2, table + 2 + 12 * entries, 12):
                    tag, kind = struct.unpack_from(order + "HH", tiff, entry)
                    if tag == _ORIENTATION:
                        layout = order + ("H" if kind == 3 else "I")
                        return int(struct.unpack_from(layout, tiff, entry + 8)[0])
                break
            at = end
    except (IndexError, struct.error):
        pass
    return 1


def _upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation == 1:
        return pixels
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _any_format(data: memoryview) -> np.ndarray:
    if problem := size_problem(len(data)):
        raise BadImage(problem)
    try:
        with Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadImage(_TOO_LARGE)
            pixels = _rgb(image)
            if image.format in ("JPEG", "MPO"):
                return _upright(pixels, _jpeg_orientation(data))
            return _upright(pixels, image.getexif().get(_ORIENTATION))
    except (BadImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
    except UnidentifiedImageError:
        known = suffix_of(bytes(data[:SIGNATURE_BYTES]))
        raise BadImage(_CUT if known else "the file is not an image") from None
    except Exception:  # Pillow's readers raise nearly every kind of error on damaged files.
        raise BadImage(_CUT) from None


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode[0] in "IF":
        # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
        values = np.nan_to_num(np.asarray(image, np.float32))
        scale = 1 / 257 if image.mode != "F" else 255 if values.max() <= 1 else 1
        image = Image.fromarray((values * scale).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))
