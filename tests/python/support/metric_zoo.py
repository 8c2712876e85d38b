"""Finds, for each class of TorchMetrics, arguments and a kind of data that it takes."""

import importlib
import inspect
import itertools
import warnings

import torch
import torchmetrics as tm

PACKAGES = (
    "aggregation audio classification clustering detection image multimodal nominal "
    "regression retrieval segmentation shape text wrappers"
)
# These would download a model.
ONLINE = (
    "BERT",
    "CLIP",
    "InfoLM",
    "Inception",
    "Perceptual",
    "DeepImage",
    "DeepNoise",
    "ARNIQA",
    "NonIntrusive",
)
CLASSES = 3
WORDS = ["the", "cat", "sat", "on", "a", "mat", "and", "ate"]


def base(**options):
    return tm.MeanSquaredError(**options)


REQUIRED = {
    "num_classes": CLASSES,
    "num_labels": CLASSES,
    "num_groups": 2,
    "threshold": 0.5,
    "beta": 2.0,
    "p": 3.0,
    "min_precision": 0.4,
    "min_recall": 0.4,
    "min_specificity": 0.4,
    "min_sensitivity": 0.4,
    "data_range": 1.0,
    "things": {0},
    "stuffs": {1},
    "mouth_map": [0, 1],
    "num_outputs": CLASSES,
    "metric_func": tm.functional.audio.signal_noise_ratio,
}
VARIANTS = {
    "normalization": ("mean", "range", "std", "l2"),
    "num_outputs": (CLASSES,),
    "multidim_average": ("samplewise",),
    "thresholds": (5,),
    "reduction": ("none", "sum"),
}
WRAPPERS = {
    "ClasswiseWrapper": lambda kind: kind(
        tm.Recall("multiclass", num_classes=CLASSES, average=None)
    ),
    "MinMaxMetric": lambda kind: kind(base()),
    "MultioutputWrapper": lambda kind: kind(base(), CLASSES),
    "MultitaskWrapper": lambda kind: kind({"a": base()}),
    "Running": lambda kind: kind(base(), 9),
    "RunningMean": lambda kind: kind(9),
    "RunningSum": lambda kind: kind(9),
    "LambdaInputTransformer": lambda kind: kind(base(), torch.abs),
    "BinaryTargetTransformer": lambda kind: kind(base(), 0.5),
    "MetricInputTransformer": lambda kind: kind(base()),
}


def sentences(n):
    return [" ".join(WORDS[i] for i in torch.randint(len(WORDS), (6,))) for _ in range(n)]


def ints(high, *shape):
    return torch.randint(high, shape)


def boxes():
    corners = torch.rand(2, 2)
    return {
        "boxes": torch.cat([corners, corners + 1], 1),
        "labels": ints(2, 2),
        "scores": torch.rand(2),
    }


def answers(n):
    ids = [str(float(torch.rand(()))) for _ in range(n)]
    return (
        [{"prediction_text": text, "id": i} for text, i in zip(sentences(n), ids, strict=True)],
        [
            {"answers": {"answer_start": [0], "text": [text]}, "id": i}
            for text, i in zip(sentences(n), ids, strict=True)
        ],
    )


rand = torch.rand
DATA = [
    lambda n: (rand(n), rand(n)),
    lambda n: (rand(n, CLASSES).softmax(1), rand(n, CLASSES).softmax(1)),
    lambda n: (rand(n, CLASSES).softmax(1), ints(CLASSES, n)),
    lambda n: (rand(n), ints(2, n)),
    lambda n: (rand(n, CLASSES), ints(2, n, CLASSES)),
    lambda n: (ints(CLASSES, n), ints(CLASSES, n)),
    lambda n: (rand(n),),
    lambda n: (ints(5, n, CLASSES),),
    lambda n: (rand(n), ints(2, n), ints(3, n)),
    lambda n: (rand(n), ints(2, n), torch.arange(n) % 2),
    lambda n: (ints(2, n, CLASSES, 4, 4), ints(2, n, CLASSES, 4, 4)),
    lambda n: (rand(n, 4, CLASSES), ints(CLASSES, n, 4)),
    lambda n: (rand(n, 4, 2), rand(n, 4, 2)),
    lambda n: (rand(n, 4, 3), rand(n, 4, 3)),
    lambda n: (rand(n, 4, 4, 2), rand(n, 4, 4, 2)),
    lambda n: (ints(2, n, 4, 4, 2), ints(2, n, 4, 4, 2)),
    lambda n: (sentences(n), sentences(n)),
    lambda n: (sentences(n), [[text] for text in sentences(n)]),
    answers,
    lambda n: ([boxes() for _ in range(n)], [boxes() for _ in range(n)]),
    lambda n: ({"a": rand(n)}, {"a": rand(n)}),
    lambda n: (rand(n, 3, 16, 16),),
    lambda n: (rand(n // 4, 3, 48, 48), rand(n // 4, 3, 48, 48)),
    lambda n: (rand(n // 4, 1, 16, 16), rand(n // 4, 1, 16, 16)),
    lambda n: (
        rand(n // 4, 3, 32, 32),
        {
            "ms": rand(n // 4, 3, 16, 16),
            "pan": rand(n // 4, 3, 32, 32),
            "pan_lr": rand(n // 4, 3, 16, 16),
        },
    ),
    lambda n: (rand(n // 4, 1, 180, 180), rand(n // 4, 1, 180, 180)),
]


def classes():
    found = {}
    for package in PACKAGES.split():
        module = importlib.import_module(f"torchmetrics.{package}")
        for name, kind in inspect.getmembers(module, inspect.isclass):
            # The classes with a `task` only choose one of the others.
            if (
                issubclass(kind, tm.Metric)
                and "__new__" not in vars(kind)
                and not inspect.isabstract(kind)
                and not any(word in name for word in ONLINE)
            ):
                found[name] = kind
    return found


def makers(kind):
    if kind.__name__ in WRAPPERS:
        return [lambda: WRAPPERS[kind.__name__](kind)]
    parameters = inspect.signature(kind.__init__).parameters
    needed = {
        name: REQUIRED[name]
        for name, one in parameters.items()
        if name in REQUIRED and (one.default is one.empty or "Multiclass" in kind.__name__)
    }
    variants = [
        {name: value} for name, values in VARIANTS.items() if name in parameters for value in values
    ]
    return [lambda more=more: kind(**needed | more) for more in ({}, *variants)]


def cases(kind):
    """Functions that make the metric, each with some batches and their result in one process."""
    for make in makers(kind):
        for data in DATA:
            torch.manual_seed(0)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    metric = make()
                    batches = []
                    for size in itertools.islice(itertools.cycle((8, 12, 4)), 6):
                        batches.append(data(size))
                        metric.update(*batches[-1])
                    result = metric.compute()
            except Exception:
                continue
            yield make, batches, result
            break
