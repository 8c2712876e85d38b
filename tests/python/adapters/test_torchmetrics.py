import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
import torchmetrics as tm

import gatherd
import metric_zoo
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


def on_ranks(workers, pool, make, shares):
    def one(w, batches):
        metric = make()
        for batch in batches:
            metric.update(*batch)
        try:
            return compute(metric, w)
        except Exception as error:
            return error

    return list(pool.map(one, workers, shares))


@pytest.mark.filterwarnings("ignore")
def test_every_class_that_can_be_built_offline_gives_what_one_process_computes(job):
    wrong, checked, unbuilt = {}, set(), []
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        workers = [stack.enter_context(job.connect(rank, 4)) for rank in range(4)]
        for name, kind in metric_zoo.classes().items():
            for make, b, expected in metric_zoo.cases(kind):
                checked.add(name)
                for shares in ([[], b[:1], b[1:4], b[4:]], [[], [], b, []]):
                    for result in on_ranks(workers, pool, make, shares):
                        try:
                            torch.testing.assert_close(
                                result, expected, rtol=1e-3, atol=1e-4, equal_nan=True
                            )
                        except (AssertionError, TypeError) as error:
                            wrong[name] = f"{result if isinstance(result, Exception) else error}"[
                                :200
                            ]
            if name not in checked:
                unbuilt.append(name)
    assert wrong == {}
    # An abstract class, a random one, and two that need further packages.
    assert set(unbuilt) <= {"BaseAggregator", "BootStrapper", "ClusterAccuracy", "ROUGEScore"}
    assert len(checked) >= 187


def test_a_running_sum_and_loaded_states_count_on_every_rank(job):
    def body(w):
        running, saved, loaded = tm.RunningSum(), tm.SumMetric(), tm.SumMetric()
        for value in ([1, 2, 3], [10])[w.rank]:
            running.update(value)
            saved.update(value)
        saved.persistent(True)
        loaded.load_state_dict(saved.state_dict())
        return [float(compute(metric, w)) for metric in (running, loaded)]

    assert job.run_threads(2, body) == [[16, 16]] * 2


class UnweightedMean(tm.Metric):
    def __init__(self):
        super().__init__()
        self.add_state("average", torch.tensor(0.0), "mean")

    def update(self, x):
        self.average += (x - self.average) / self.update_count

    def compute(self):
        return self.average


def test_a_metric_that_cannot_be_merged_is_refused_by_name(job):
    def body(w):
        metric = UnweightedMean()
        for value in ([1, 2, 3], [10])[w.rank]:
            metric.update(value)
        return error_of(compute, metric, w)

    for error in job.run_threads(2, body):
        assert isinstance(error, gatherd.UnsupportedType)
        assert "cannot merge UnweightedMean: its state 'average'" in str(error)


def test_private_state_that_has_gone_is_named(solo):
    metric = tm.SumMetric()
    del metric._to_sync
    assert "TorchMetrics has no _to_sync" in str(error_of(compute, metric, solo))
