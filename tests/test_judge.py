"""The judge on made-up features, where the truth is known."""

import pytest
import torch

from distlnl.collectives import Group
from distlnl.labelling.case import Case, directions
from distlnl.labelling.final_head import final_head
from distlnl.labelling.judge import judge
from distlnl.labelling.table import LabelCodec
from distlnl.labelling.verdicts import Findings, decide


def features_of(truth, spread=1.2, width=48):
    torch.manual_seed(0)
    return torch.randn(int(truth.max()) + 1, width)[truth] + spread * torch.randn(len(truth), width)


def spoil(truth, rate, classes):
    return torch.where(
        torch.rand(len(truth)) < rate,
        (truth + torch.randint_like(truth, 1, classes)) % classes,
        truth,
    )


def judged(features, given, classes, pinned=None):
    pinned = torch.zeros_like(given).bool() if pinned is None else pinned
    vectors, codec = directions(features, features.mean(0)), LabelCodec(classes)
    case = Case(Group(), codec, len(given), vectors, given, pinned, (given >= 0).float(), 0)
    found = judge(case)
    findings = Findings(found.belief, off_topic=found.off_topic)
    return (
        case,
        found,
        decide(codec, findings, given, torch.ones_like(pinned), torch.full_like(given, -1)),
    )


def share(mask):
    return float(mask.float().mean())


@pytest.mark.parametrize(("classes", "each"), [(2, 400), (8, 150), (150, 30)])
def test_wrong_labels_are_corrected_and_p_given_is_calibrated(classes, each):
    truth = torch.arange(classes * each) % classes
    features = features_of(truth)
    given = spoil(truth, 0.25, classes)
    decided = judged(features, given, classes)[2]
    assert share(decided["label"] == truth) > 0.95
    assert float(decided["p_given"].mean()) == pytest.approx(share(given == truth), abs=0.03)


def test_labels_that_slip_into_the_next_class_are_corrected():
    truth = torch.arange(2400) % 6
    features = features_of(truth, 1.8)
    given = torch.where(torch.rand(2400) < 0.35, (truth + 1) % 6, truth)
    assert share(judged(features, given, 6)[2]["label"] == truth) > 0.93


@pytest.mark.parametrize("spread", [1.2, 2.5, 4, 6, 10])
def test_clean_labels_stay_however_much_the_classes_overlap(spread):
    truth = torch.arange(2000) % 5
    assert share(judged(features_of(truth, spread), truth, 5)[2]["label"] != truth) <= 0.002


@pytest.mark.parametrize("rate", [0, 0.3])
def test_a_class_of_five_keeps_its_labels_and_takes_no_others(rate):
    truth = torch.cat([torch.arange(1500) % 3, torch.full((5,), 3)])
    features = features_of(truth, 2)
    given = torch.cat([spoil(truth[:-5], rate, 3), truth[-5:]])
    case, found, decided = judged(features, given, 5)
    assert torch.equal(decided["label"] == 3, truth == 3)
    assert decided["p_given"][-5:].min() > 0.5
    weights = final_head(case, found.belief)[0]
    predicted = (case.vectors.float() @ weights[:, :-1].T + weights[:, -1]).argmax(1)
    assert share(predicted == truth) > 0.9
    assert predicted.max() == 3, "the class with no rows is never predicted"


def test_random_labels_are_called_so_and_left_alone():
    features = features_of(torch.arange(1000) % 5)
    given = torch.randint(5, (1000,))
    _, found, decided = judged(features, given, 5)
    assert found.probe.blind
    assert torch.equal(decided["label"], given)


def test_copies_do_not_vouch_for_each_other():
    truth = torch.arange(1000) % 5
    features, given = features_of(truth), spoil(truth, 0.1, 5)
    features[:40], given[:40] = features[0] + 0.01 * torch.randn(40, 48), 1
    _, found, decided = judged(features, given, 5)
    assert found.first_copy[:41].tolist() == [0] * 40 + [40]
    assert decided["label"][:40].tolist() == [0] * 40


def test_off_topic_rows_are_dropped_and_unlabelled_ones_get_a_suggestion():
    truth = torch.cat([torch.arange(1500) % 5, torch.full((80,), 5)])
    features = features_of(truth, 0.8, width=128)
    given = torch.cat([spoil(truth[:1500], 0.2, 5), torch.randint(5, (80,))])
    given[:50] = -1
    _, found, decided = judged(features, given, 5)
    assert share(found.off_topic[1500:]) > 0.9
    assert not found.off_topic[:1500].any()
    assert torch.equal(decided["suggested"][:50], truth[:50])
    assert decided["label"][:50].tolist() == [-1] * 50


def test_a_pinned_row_keeps_a_label_that_looks_wrong():
    truth = torch.arange(600) % 3
    features, given = features_of(truth), spoil(truth, 0.3, 3)
    given[0] = 2
    assert judged(features, given, 3, torch.arange(600) == 0)[2]["label"][0] == 2
