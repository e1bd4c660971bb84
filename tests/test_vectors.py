"""Values worked out from the papers' formulas, in float64."""

import pytest
import torch
from ranks import on_ranks
from torch.nn import functional

from distlnl.data.noise import NoiseSettings, tail_sizes
from distlnl.methods import gce, joint, pencil
from distlnl.methods.base import apportion
from distlnl.methods.selcl import losses
from distlnl.neighbors.search import self_join
from distlnl.neighbors.select import Poll, by_quota, pair_cosine
from distlnl.tasks import Grid, MultiLabel, Numeric, Pixel
from distlnl.tasks.base import Spread, TaskSettings
from distlnl.tasks.multilabel import average_precision

CPU = torch.device("cpu")


def t(*values):
    return torch.tensor(values, dtype=torch.float64)


def near(found, *expected, tolerance=2e-6):
    found = torch.as_tensor(found).detach().flatten().tolist()
    assert found == pytest.approx(list(expected), abs=tolerance)


def test_gce_lies_between_cross_entropy_and_the_absolute_error():
    logits, given = t([0.25, 0.75], [0.5, 0.5]).log(), torch.tensor([0, 1])
    near(gce.gce_loss(logits, given, 0.5), 1, 2 - 2**0.5)
    near(gce.gce_loss(logits, given, 1), 0.75, 0.5)
    near(gce.gce_loss(logits, given, 1e-8), 1.3862944, 0.6931472)
    hopeless = torch.tensor([[-500.0, 0.0]], requires_grad=True)
    gce.gce_loss(hopeless, given[:1], 0.7).backward()
    near(hopeless.grad, 0, 0)


def test_pencil_network_loss():
    z, u = t([0, 2, -1]).requires_grad_(), t([2, 0, 0])
    near(3 * pencil.network_loss(z, u, 0), 1.486888)
    near(3 * (pencil.network_loss(z, u, 1) - pencil.network_loss(z, u, 0)), 0.524267)
    near(torch.autograd.grad(pencil.network_loss(z, u, 0.4), z)[0], -0.105020, 0.124050, -0.019030)


@pytest.mark.parametrize(
    ("form", "total", "gradient", "stepped"),
    [
        ("code", 0.635482, (0.211611, -0.239436, 0.027825), (1.008073, 1.122358, -0.130431)),
        ("paper", 0.589486, (0.202962, -0.235112, 0.032150), (1.048615, 1.102087, -0.150702)),
    ],
)
def test_pencil_label_step(form, total, gradient, stepped):
    z, u, y = t([0, 2, -1]), t([2, 0, 0]).requires_grad_(), torch.tensor([0])
    found = pencil.label_gradient(z, u, y, 0.1, form)
    near(found, *gradient)
    near(u - 600 / 128 * found, *stepped)
    compatibility = functional.cross_entropy(u.softmax(1) if form == "code" else u, y)
    loss = pencil.network_loss(z, u, 0.4) + 0.1 * compatibility
    near(loss, total)
    near(torch.autograd.grad(loss, u)[0], *gradient)


@pytest.mark.parametrize(
    ("classes", "alpha", "rates", "code", "paper"),
    [
        (10, 0.1, [200 / 128] * 130, (40, 0.8351), (None, 0.4915)),
        (10, 0.1, [600 / 128] * 130, (13, 0.9013), (None, 0.4954)),
        (10, 0, [3000 / 128] * 130, (3, 0.9977), (3, 0.9977)),
        (10, 0.4, [600 / 128] * 130, (None, 0.2662), (None, 0.1978)),
        (100, 0.1, [10000 / 128] * 130, (None, 0.1004), (None, 0.0900)),
        (200, 0.1, [3000 / 16] * 65, (None, 0.0496), (None, 0.0468)),
        (14, 0.08, [3000 / 32] * 5 + [500 / 32] * 5, (1, 0.9558), (1, 0.4589)),
        (100, 0.01, [10000 / 128] * 130, (8, 0.9763), None),
    ],
)
def test_when_a_perfect_teacher_flips_a_pencil_label(classes, alpha, rates, code, paper):
    teacher = 200 * torch.eye(classes).double()[1:2]
    for form, expected in filter(lambda case: case[1], [("code", code), ("paper", paper)]):
        u, flipped = 10 * torch.eye(classes).double()[:1], None
        for step, rate in enumerate(rates, 1):
            u = u - rate * pencil.label_gradient(teacher, u, torch.tensor([0]), alpha, form)
            flipped = flipped or (step if u.argmax() == 1 else None)
        assert flipped == expected[0]
        near(u.softmax(1)[0, 1], expected[1], tolerance=1e-4)


def test_pencil_default_rate_and_stage_lengths():
    near([pencil.default_rate(130), pencil.default_rate(12)], 0.47, 3, tolerance=0.02)
    assert apportion(320, [70, 130, 120]) == [70, 130, 120]
    assert apportion(320, [1, 249, 70]) == [1, 249, 70]
    assert apportion(1, [70, 130, 120]) == [1, 1, 1]
    assert all(sum(apportion(epochs, [70, 130, 120])) == epochs for epochs in range(3, 99))


def _joint(group):
    rows = group.home(2)
    z = t([2, 0, -1], [0, 1, 0])[rows.start : rows.stop].requires_grad_()
    targets = t([1, 0, 0], [0.2, 0.5, 0.3])[rows.start : rows.stop].log()
    weight = torch.full((len(z),), 0.5).double()
    parts = (
        joint.soft_cross_entropy(z, targets),
        *joint.regularisers(z, weight, t(1, 1, 1) / 3, group),
    )
    terms = torch.stack(parts) @ weight
    total = terms @ t(1, 1.2, 0.8)
    return group.sum(torch.cat([terms, total[None]]).detach()), group.gather(
        torch.autograd.grad(total, z)[0]
    )


@pytest.mark.parametrize("workers", [1, 2])
def test_joint_loss_takes_the_prior_over_the_global_batch(workers):
    values, gradient = on_ranks(workers, _joint)[0]
    near(values, 0.610645, 0.156863, 0.749797, 1.398719)
    near(gradient, -0.135996, 0.117715, 0.018281, 0.133035, 0.037459, -0.170494)


def spread(sigma):
    return Spread(sigma, difficult=0.3, epsilon=0.01, expectation=0)


def test_dldl_age():
    task, age = Numeric(tuple("12345"), TaskSettings(), CPU), t([2.5, 1])
    z = torch.tensor([[0.0, 1, 2, 1, -1]], requires_grad=True)
    target, loss = task.distribution(age, spread(None)), task.loss(z, age, spread(None))
    near(target, 0.132067, 0.358996, 0.358996, 0.132067, 0.017873)
    near([loss.item(), (loss + (target * target.log()).sum()).item()], 1.461602, 0.119403)
    near(torch.autograd.grad(loss, z)[0], -0.061612, -0.167480, 0.161598, 0.059449, 0.008046)
    near(task.decode(z), 2.910928)
    near(Numeric(task.outputs, TaskSettings(decoder="max"), CPU).decode(z), 3)
    near(task.distribution(t([2.2, 1]), spread(0)), 0, 1, 0, 0, 0)


def test_dldl_pose():
    poses = [(p, y) for p in (-60, -30, -15, 0, 15, 30, 60) for y in range(-90, 91, 15)]
    task = Grid(tuple(f"{p},{y}" for p, y in [*poses, (-90, 0), (90, 0)]), TaskSettings(), CPU)
    near(task.distribution(t([0, 0]), spread(15)).max(), 0.160579)
    near(task.flipped(t([15, 30], [15, 30]), torch.tensor([True, False])), 15, -30, 15, 30)


def test_dldl_multilabel():
    task = MultiLabel(tuple("abcd"), TaskSettings(), CPU)
    near(task.distribution(t([1, -2]), spread(None)), 0.764038, 0.230962, 0.0025, 0.0025)
    near(task.distribution(t([torch.nan] * 2), spread(None)), *[0.25] * 4)
    scores, present = t(4, 3, 2, 1), torch.tensor([True, False, True, False])
    near([average_precision(scores, present, n) for n in (None, 11)], 5 / 6, (6 + 5 * 2 / 3) / 11)


def test_dldl_pixels():
    task, mask = Pixel(("a", "b"), TaskSettings(), CPU), torch.zeros(1, 12, 12, dtype=torch.uint8)
    mask[0, 6, 6] = 1
    near(task.distribution(mask, spread(None))[0, 1, 6, 6], 0.049528)
    mask[0, :, 6:] = 1
    near(task.distribution(mask, spread(None))[0, 0, [5, 0], 5], 0.611274, 1)
    mask[0, :, 6:] = 255
    near(task.distribution(mask, spread(None))[0, :, 5, [6, 9]], 1, 0, 0, 0)


def on_circle(degrees):
    return torch.stack([degrees.deg2rad().cos(), degrees.deg2rad().sin()], 1)


ANGLES = t(0, 10, 21, 33, 46, 90, 101, 113, 126, 140)
GIVEN = torch.tensor([0, 1, 1, 0, 0, 1, 1, 1, 0, 1])


def _selection(group):
    rows = slice(group.home(10).start, group.home(10).stop)
    vectors = on_circle(ANGLES).float()[rows]
    poll = Poll(group, 10, 2, self_join(group, vectors, 10, 3)[0].ids, GIVEN[rows])
    first, confident = poll.outcome(poll.given)[0], by_quota(poll, 0.5)
    columns = map(group.gather, (first, poll.outcome(first)[1], confident))
    return *columns, pair_cosine(poll, vectors, confident, 0.25, 0)


@pytest.mark.parametrize("workers", [1, 3])
def test_selcl_selection(workers):
    first, support, confident, gamma = on_ranks(workers, _selection)[0]
    near(first, 1, 0, 0, 1, 1, 1, 1, 1, 1, 1)
    near(3 * support, 2, 2, 2, 2, 2, 3, 3, 3, 0, 3)
    near(confident.nonzero(), 0, 3, 4, 5, 6, 7, 8, 9)
    near(gamma, 0.525503)
    who = losses.Identities(torch.arange(10), GIVEN, confident, on_circle(ANGLES))
    pairs = losses.confident_pairs(who, who, torch.tensor(gamma)) & ~confident.outer(confident)
    assert pairs.triu().nonzero().tolist() == [[1, 2]]


def test_selcl_losses():
    radians = t(0, 40, 120, 10, 60, 150).deg2rad().requires_grad_()
    h, first = on_circle(radians.rad2deg()), t(0.9, 0.8, 0.2, 0.7, 0.6, 0.1)
    f, lam = torch.stack([first, 1 - first], 1), t(0.7, 0.7, 0.7, 0.6, 0.6, 0.6)
    who = losses.Identities(
        torch.arange(3), torch.tensor([0, 0, 1]), torch.ones(3).bool(), torch.zeros(3, 2)
    )
    major, minor = who[torch.arange(3).repeat(2)], who[torch.tensor([2, 0, 1, 1, 2, 0])]
    mixed, similarity, partners = losses.pair_losses(
        (h, f), (major, minor, lam), (h, f, major), torch.arange(6), t(9)
    )
    near(mixed, 6.758479, 1.328377, 0, 1.826879, 4.305277, 0)
    near(partners > 0, 1, 1, 0, 1, 1, 0)
    near(torch.stack([mixed.mean(), similarity.mean()]), 2.369835, 0.491280)
    gradient = torch.autograd.grad(mixed.mean(), radians)[0]
    near(gradient, -1.015353, 1.080950, 0.488193, -1.024163, 0.012171, 0.458202)
    near(losses.unsupervised_loss(t([1, 0]), t([0.8, 0.6]), t([0.6, 0.8], [0, 1])), 0.127223)


def test_noise_protocols():
    near(tail_sizes(5000, 100, 10), 5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50)
    near(NoiseSettings(kind="cifar10").targets(tuple("abcdefghij")), 0, 1, 0, 5, 7, 3, 6, 7, 8, 1)
    moves = NoiseSettings(kind="cifar100").targets(tuple(map(str, range(100))))
    assert sorted(moves.tolist()) == list(range(100))
    near(moves[[4, 30, 95, 89]], 30, 55, 4, 41)
