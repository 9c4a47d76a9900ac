"""RandAugment in Pillow, one process a core. No pixels cross between the processes."""

import contextlib
import multiprocessing
import os
import random

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

GREY = (128, 128, 128)
STRENGTH = 0.9
FACTOR = 0.1 + 1.8 * STRENGTH
SOLARIZE_ADD = [value + int(110 * STRENGTH) * (value < 128) for value in range(256)] * 3
SOLARIZE = [value if value < int(256 * STRENGTH) else 255 - value for value in range(256)] * 3
POSTERIZE = [value & 0xE0 for value in range(256)] * 3
INVERT = [255 - value for value in range(256)] * 3


def signed(amount):
    return random.choice((-amount, amount)) * STRENGTH


def affine(image, entry, amount):
    matrix = [1, 0, 0, 0, 1, 0]
    matrix[entry] = signed(amount)
    return image.transform(image.size, Image.AFFINE, matrix, fillcolor=GREY)


def cutout(image):
    image, half = image.copy(), int(image.width * STRENGTH * 40 / 224)
    x, y = random.randrange(image.width), random.randrange(image.height)
    ImageDraw.Draw(image).rectangle((x - half, y - half, x + half - 1, y + half - 1), GREY)
    return image


OPERATIONS = [
    lambda image: image,
    lambda image: image.rotate(signed(30), fillcolor=GREY),
    lambda image: affine(image, 1, 0.3),
    lambda image: affine(image, 3, 0.3),
    lambda image: affine(image, 2, image.width * 100 / 224),
    lambda image: affine(image, 5, image.height * 100 / 224),
    cutout,
    ImageOps.autocontrast,
    ImageOps.equalize,
    lambda image: image.point(INVERT),
    lambda image: image.point(POSTERIZE),
    lambda image: image.point(SOLARIZE),
    lambda image: image.point(SOLARIZE_ADD),
    lambda image: ImageEnhance.Color(image).enhance(FACTOR),
    lambda image: ImageEnhance.Contrast(image).enhance(FACTOR),
    lambda image: ImageEnhance.Brightness(image).enhance(FACTOR),
    lambda image: ImageEnhance.Sharpness(image).enhance(FACTOR),
]


def serve(pipe, pixels):
    """Augments its share of a batch as often as it is told. Its images lie ready in Pillow."""
    images, batch = [Image.fromarray(each) for each in pixels], np.empty_like(pixels)
    while steps := pipe.recv():
        for _ in range(steps):
            for row, image in enumerate(images):
                batch[row] = random.choice(OPERATIONS)(random.choice(OPERATIONS)(image))
        pipe.send(None)


@contextlib.contextmanager
def rand_augment(pixels):
    """Gives a function that augments the batch a number of times."""
    context, pipes, workers = multiprocessing.get_context("spawn"), [], []
    for share in np.array_split(pixels, min(os.cpu_count(), len(pixels))):
        ours, theirs = context.Pipe()
        pipes.append(ours)
        workers.append(context.Process(target=serve, args=(theirs, share), daemon=True))
        workers[-1].start()

    def run(steps):
        for pipe in pipes:
            pipe.send(steps)
        for pipe in pipes:
            pipe.recv()

    try:
        yield run
    finally:
        for worker in workers:
            worker.terminate()
