"""`same` and `text`, and the new reducers in every reader."""

import csv
import io
import itertools
import json

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

import gatherd
from harness import cli, on_terminal, without_colour


def agreement(job, pairs):
    def body(w):
        return w.reduce(
            {str(index): gatherd.same(pair[w.rank]) for index, pair in enumerate(pairs)}
        )

    return list(job.run_threads(2, body)[0].values())


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_any_changed_bit_or_swapped_pair_differs(job, dtype):
    x = np.arange(37).astype(dtype)
    pairs = []
    for bit in range(8 * x.nbytes):
        changed = x.copy()
        changed.view(np.uint8)[bit // 8] ^= 1 << bit % 8
        pairs.append((x, changed))
    for i, j in itertools.combinations(range(len(x)), 2):
        swapped = x.copy()
        swapped[[i, j]] = x[[j, i]]
        pairs.append((x, swapped))
    assert agreement(job, [(x, x.copy()), *pairs]) == [True] + [False] * len(pairs)


def test_drift_by_the_last_bit_of_many_elements_never_cancels(job):
    x = np.linspace(1, 2, 8, dtype=np.float32)
    drifts = [drift for drift in itertools.product([-1, 0, 1], repeat=8) if any(drift)]
    assert not any(agreement(job, [(x, x.view(np.int32) + np.int32(drift)) for drift in drifts]))


def test_it_is_the_bits_in_row_major_order_that_count(job):
    x, nan = torch.randn(300, 70), float("nan")
    equal = [
        (x, x.T.contiguous().T),
        (x, x.numpy()),
        ([x[:9], x[9:]], x),
        (nan, nan),
        (7, 7),
        (1, None),
    ]
    different = [
        (x, x.T),
        ([x[0], x[1]], [x[1], x[0]]),
        (0.0, -0.0),
        (np.zeros(3), np.zeros(4)),
        (x[:0], x),
    ]
    assert agreement(job, equal + different) == [True] * len(equal) + [False] * len(different)


def test_the_row_names_the_ranks_outside_the_majority(job):
    values = {"one": "aaba", "tie": "aabb", "some": "a bb", "all": "aaaa"}

    def body(w):
        letters = {key: text[w.rank] for key, text in values.items()}
        w.log({key: gatherd.same(ord(c)) for key, c in letters.items() if c != " "}, step=0)

    job.run_threads(4, body)
    [row] = job.rows()
    assert row["metrics"] == {"one": False, "tie": False, "some": False, "all": True}
    assert row["differs"] == {"one": [2], "tie": [0, 1, 2, 3], "some": [0]}
    assert '"one" is not the same for the first time, at step 0' in job.chief_log()
    assert '(differs: {"one":[2],' in cli("tail", "--no-follow", job.dir).stdout


def test_a_text_is_the_lowest_ranks_last(job):
    def body(w):
        for call in range(2):
            w.log({"sample": gatherd.text(f"{w.rank} {call}" if w.rank else None), "x": 1}, step=0)
        return w.reduce({"word": gatherd.text("NaN" * (1 + w.rank))}, step=0, phase="val")

    assert job.run_threads(3, body) == [{"word": "NaN"}] * 3
    rows = {row["phase"]: (row["metrics"], row["text"]) for row in gatherd.read(job.dir)}
    assert rows == {"train": ({"x": 1}, {"sample": "1 1"}), "val": ({}, {"word": "NaN"})}


MARKUP = '=1+1\n\x1b[31m<script>![](http://x/y) "é",\r# z'


def test_every_reader_shows_them(job):
    with job.connect() as w:
        for step in range(2):
            metrics = {
                "h": gatherd.histogram([1, 1, 2 + step]),
                "q": gatherd.quantiles([1, 2], 0.5),
            }
            w.log(metrics | {"t": gatherd.text(MARKUP if step else "plain words")}, step=step)
        w.reduce({"ok": gatherd.same(1), "long": gatherd.text("x" * 65536)}, step=1, phase="train")

    joined = json.loads(cli("export", "--format", "jsonl", job.dir).stdout.splitlines()[1])
    assert joined["text"] == {"long": "x" * 65536, "t": MARKUP} and joined["metrics"]["ok"] is True
    table = list(csv.DictReader(io.StringIO(cli("export", "--keys", "t,h/*,q/*", job.dir).stdout)))
    assert table[0]["t"] == "plain words" and table[1]["t"].startswith("'=1+1\\n\\u001b")
    assert sum(json.loads(table[1]["h/counts"])) == 3 and table[1]["q/p50"] == "1.0"

    piped = cli("tail", "--no-follow", job.dir).stdout
    shown = without_colour(on_terminal("tail", "--no-follow", job.dir))
    assert 't="plain words"' in piped and "t: plain words" in shown
    assert "\x1b" not in piped + shown and max(map(len, shown.splitlines())) <= 80

    events = EventAccumulator(
        str(job.dir / "tensorboard"), {"histograms": 0, "tensors": 0}
    ).Reload()
    histogram = events.Histograms("train/h")[1].histogram_value
    assert (histogram.min, histogram.max, histogram.num) == (1, 3, 3)
    assert list(histogram.bucket) == joined["metrics"]["h/counts"]
    assert list(histogram.bucket_limit) == joined["metrics"]["h/edges"][1:]
    assert "train/t" in events.PluginTagToContent("text")
    words, markup = (event.tensor_proto.string_val[0] for event in events.Tensors("train/t"))
    html = markdown_to_safe_html(markup)
    assert words == b"plain words" and "&lt;script&gt;![](http://x/y)" in html and "<h1" not in html


def test_gatherd_worker_takes_them_and_keeps_its_nested_dicts(job):
    metrics = {
        "q": {"quantiles": [1, 2, 3, 4], "q": [0.5], "where": [1, 1, 0, 0]},
        "h": {"histogram": [2, 2]},
        "s": {"stats": [1, 3], "replicas": 1},
        "ppl": {"mean": 4, "then": "sqrt"},
        "seed": {"same": 7},
        "sample": {"text": "words"},
        "loss": {"text": 0.5},
        "pairs": {"same": 0.75, "different": 0.25},
        "bad": {"quantiles": 1, "q": 2},
    }
    result = cli("worker", "--dir", job.dir, input=json.dumps({"step": 0, "metrics": metrics}))
    assert 'line 1: skipped key "bad"' in result.stderr and "from 0 to 1" in result.stderr
    [row] = job.rows()
    expected = {
        "q/p50": 1,
        "h/counts": [2],
        "s/count": 2,
        "ppl": 2,
        "seed": True,
        "loss/text": 0.5,
        "pairs/same": 0.75,
    }
    assert expected.items() <= row["metrics"].items() and row["text"] == {"sample": "words"}
