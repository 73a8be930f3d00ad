"""The ways in which the suites' images are shifted. Each takes an image and a random generator."""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps


def blurred(image, random):
    return image.filter(ImageFilter.GaussianBlur(image.width / 64))


def noisy(image, random, deviation=20):
    pixels = np.asarray(image)
    return Image.fromarray((pixels + random.normal(0, deviation, pixels.shape)).clip(0, 255).astype(np.uint8))


def video_frame(image, random):
    """Move the image by up to half a pixel, with a little noise and change of light."""
    shift = random.uniform(-0.5, 0.5, 2)
    moved = image.resize((62, 62), Image.BICUBIC, (*(1 + shift), *(63 + shift)))
    return noisy(ImageEnhance.Brightness(moved).enhance(random.uniform(0.97, 1.03)), random, 1.5)


def cropped(image, random):
    """Crop 50% to 100% of the area, and mirror half of the results. It uses torch's random numbers."""
    from torchvision.transforms import v2

    return v2.Compose([v2.RandomResizedCrop(224, (0.5, 1)), v2.RandomHorizontalFlip()])(image)


def sketched(image, random):
    soft = image.convert("L").resize((224, 224)).filter(ImageFilter.GaussianBlur(1))
    return ImageOps.autocontrast(soft.filter(ImageFilter.CONTOUR), 2)
