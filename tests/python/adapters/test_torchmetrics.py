import random

import pytest
import torch
import torchmetrics as tm

import gatherd
from gatherd.integrations.torchmetrics import compute
from harness import error_of

CLASSES = 4


def classification():
    kinds = (
        tm.Accuracy,
        tm.F1Score,
        tm.Precision,
        tm.AUROC,
        tm.ConfusionMatrix,
        tm.CalibrationError,
    )
    return tm.MetricCollection(
        [kind(task="multiclass", num_classes=CLASSES) for kind in kinds], prefix="val/"
    )


def regression():
    return tm.MetricCollection(
        {
            "mse": tm.MeanSquaredError(),
            "pearson": tm.PearsonCorrCoef(),
            "spearman": tm.SpearmanCorrCoef(),
            "r2": tm.R2Score(),
            "composed": tm.MeanSquaredError() + tm.MeanAbsoluteError(),
        }
    )


def per_class():
    return tm.wrappers.ClasswiseWrapper(
        tm.Recall(task="multiclass", num_classes=CLASSES, average=None)
    )


@pytest.mark.filterwarnings("ignore:Metric `SpearmanCorrcoef` will save")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make", [classification, regression, per_class, tm.MeanAbsoluteError])
def test_uneven_splits_give_what_one_process_computes(job, make, seed):
    torch.manual_seed(seed)
    if make in (classification, per_class):
        data = torch.randn(200, CLASSES).softmax(1), torch.randint(CLASSES, (200,))
    else:
        data = torch.randn(200), torch.randn(200)
    # One rank, a different one for each seed, sees no data.
    bounds = [0, *sorted(random.Random(seed).sample(range(8, 200, 8), 2)), 200]
    bounds.insert(seed, bounds[seed])

    def body(w):
        metric = make()
        for start in range(bounds[w.rank], bounds[w.rank + 1], 8):
            metric.update(*(column[start : start + 8] for column in data))
        rounds, allgather = [], w.allgather
        w.allgather = lambda *arguments, **options: (
            rounds.append(1) or allgather(*arguments, **options)
        )
        first = compute(metric, w)
        assert len(rounds) == 1
        if w.rank == 0:
            metric.update(*data)
        return first, compute(metric, w)

    whole = make()
    whole.update(*data)
    once = whole.compute()
    whole.update(*data)
    for first, second in job.run_threads(4, body):
        torch.testing.assert_close(first, once)
        torch.testing.assert_close(second, whole.compute())


def test_different_metrics_are_a_mismatch(job):
    errors = job.run_threads(
        2, lambda w: error_of(compute, [tm.SumMetric, tm.MaxMetric][w.rank](), w)
    )
    assert [(type(error), error.ranks) for error in errors] == [(gatherd.Mismatch, [1])] * 2
