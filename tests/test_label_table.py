import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from distlnl.labelling import table
from distlnl.labelling.store import decode_rows, encode_rows
from distlnl.labelling.table import LabelCodec, take
from distlnl.methods import joint, pencil


def test_compression_keeps_the_given_class_and_the_probabilities_of_the_kept():
    torch.manual_seed(0)
    codec, logits = LabelCodec(300), 3 * torch.randn(20, 300)
    given = logits.argmin(1)
    rows = codec.compress(logits, given)
    kept = rows["classes"].long()
    assert (kept == given[:, None]).any(1).all()
    torch.testing.assert_close(
        codec.expand(rows).softmax(1).gather(1, kept), logits.softmax(1).gather(1, kept)
    )
    assert torch.equal(codec.best(rows), logits.argmax(1))


def test_rows_come_back_from_parquet_bit_for_bit_and_other_tools_read_them():
    columns = LabelCodec(300).compress(torch.randn(9, 300), torch.zeros(9).long())
    columns |= {"flag": torch.arange(9) > 4, "half": torch.randn(9, 2).half()}
    content = encode_rows(columns, range(100, 109))
    torch.testing.assert_close(
        decode_rows(content, range(103, 500)), take(columns, slice(3, 9)), atol=0, rtol=0
    )
    assert (
        pq.read_table(pa.BufferReader(content)).to_pylist()[2]["logits"]
        == columns["logits"][2].tolist()
    )


def _teacher(steps, rows=1000, classes=1000):
    """Labels of which 40% are wrong, and a network that wavers among lookalikes."""
    torch.manual_seed(0)
    truth = torch.randint(classes, (rows,))
    given = torch.where(torch.rand(rows) < 0.4, torch.randint(classes, (rows,)), truth)
    steady = 1.5 * torch.randn(rows, classes) + 9 * torch.rand(rows, 1).sqrt() * table.one_hot(
        truth, classes
    )
    return given, [steady + torch.randn(rows, classes) for _ in range(steps)]


def _pencil(codec, given, predictions):
    rows, rate = (
        codec.certain(given, pencil.START_LOGIT),
        pencil.default_rate(len(predictions)) * codec.classes,
    )
    for logits in predictions:
        labels = codec.expand(rows)
        rows = codec.compress(
            labels - rate * pencil.label_gradient(logits, labels, given, 1e-3, "code"), given
        )
    return codec.best(rows)


def _joint(codec, given, predictions):
    rows, records = codec.certain(given), []
    for logits in predictions:
        records = [*records[-9:], joint.record(codec, logits, codec.expand(rows), given)]
        rows = codec.map(joint.mean_prediction, given, *records)
    return codec.best(rows)


@pytest.mark.parametrize("method", [_pencil, _joint])
def test_top_rows_end_with_the_labels_of_dense_rows(monkeypatch, method):
    given, predictions = _teacher(20)
    top = method(LabelCodec(1000), given, predictions)
    monkeypatch.setattr(table, "DENSE_CLASSES", 1000)
    dense = method(LabelCodec(1000), given, predictions)
    assert (dense != given).float().mean() > 0.1
    assert (top == dense).float().mean() >= 0.995
