import cv2
import numpy as np
import pytest
import torch

from distlnl.data.augment import DICE, Finisher, Preprocessing, View, moved, render

SHAPE = Preprocessing(16, 1.0, (0.0,) * 3, (1 / 255,) * 3)


def test_a_shift_is_a_crop_of_the_padded_picture():
    torch.manual_seed(0)
    pixels, dice = torch.randint(256, (20, 16, 16, 3), dtype=torch.uint8), torch.rand(20, DICE)
    found = Finisher(SHAPE, torch.device("cpu"))(pixels, View("shift", flip=True), dice)
    for picture, rolls, result in zip(pixels.numpy(), dice.tolist(), found, strict=True):
        left, top = int(rolls[1] * 5), int(rolls[2] * 5)
        padded = np.pad(picture, [(2, 2), (2, 2), (0, 0)], constant_values=128)
        expected = padded[top : top + 16, left : left + 16][:, :: -1 if rolls[0] < 0.5 else 1]
        np.testing.assert_allclose(result.permute(1, 2, 0), expected, atol=1e-3)


@pytest.mark.parametrize("augment", ["crop", "shift", "none"])
def test_a_mask_moves_with_its_picture(augment):
    torch.manual_seed(0)
    mask = np.kron(np.arange(4).reshape(2, 2), np.ones((30, 45))).astype(np.uint8)
    for dice in torch.rand(10, 1, DICE):
        out = np.empty((2, 1, 16, 16, 3), np.uint8)
        views = View(augment, True, 0.3), View(augment, True, 0.3, mask=True)
        for view, image, target in zip(views, (40 * mask, mask), out, strict=True):
            render(
                cv2.imencode(".png", image)[1].tobytes(),
                SHAPE,
                view,
                dice[0, :5].tolist(),
                target[0],
            )
        picture, classes = (
            moved(torch.from_numpy(each), view, dice) for each, view in zip(out, views, strict=True)
        )
        assert ((picture / 40).round() == classes)[classes != 255].float().mean() > 0.85


def test_colour_jitter_leaves_some_pictures_alone_and_turns_some_grey():
    pixels = torch.tensor([200, 90, 30], dtype=torch.uint8).expand(2, 16, 16, 3)
    dice = torch.full((2, DICE), 0.9)
    dice[1, 10] = 0.1
    found = Finisher(SHAPE, torch.device("cpu"))(pixels, View(colour=True), dice)[:, :, 0, 0]
    torch.testing.assert_close(
        found, torch.tensor([[200.0, 90, 30], [116.05] * 3]), atol=0.01, rtol=0
    )
