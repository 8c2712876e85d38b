import json
import subprocess

import pytest

from harness import PROGRAM, cli

LINE = (
    '{"step":3,"phase":"train",'
    '"metrics":{"lr":0.1,"loss":{"mean":2.5,"weight":64},"tokens":{"sum":64}}}'
)


def feed(job, data, *flags):
    data = data.encode() if isinstance(data, str) else data
    result = cli("worker", "--dir", job.dir, *flags, input=data, text=False)
    return result.returncode, result.stdout, result.stderr.decode()


def test_two_ranks_of_any_language(job):
    other = LINE.replace("2.5", "0.5").replace('"weight":64', '"weight":192')
    ranks = [
        subprocess.Popen(
            [PROGRAM, "worker", "--dir", job.dir, f"--rank={rank}", "--world-size=2"],
            stdin=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    for process, line in zip(ranks, (LINE, other), strict=True):
        process.stdin.write(line)
        process.stdin.close()
    assert [process.wait(60) for process in ranks] == [0, 0]
    assert job.rows()[0]["metrics"] == {"lr": 0.1, "loss": 1.0, "tokens": 128}


def test_other_lines_pass_through_byte_for_byte(job):
    others = [b"epoch 1\r\n", b"\n", b"[INFO] \xff\x00\n", b"{not json}\n", b"42\n"]
    data = (
        b"\xef\xbb\xbf"
        + LINE.encode()
        + b"\r\n"
        + b"".join(others)
        + b"50%\r"
        + LINE.encode()
        + b"\nno newline"
    )
    assert feed(job, data) == (0, b"".join(others) + b"50%\rno newline", "")
    assert job.rows()[0]["metrics"]["tokens"] == 128


def test_every_reducer_and_what_python_writes_for_nan(job):
    metrics = {
        "nan": float("nan"),
        "NaN text": "-Infinity",
        "nested": {"absent": None, "vote": {"max": [False, True]}},
        "masked": {"mean": [1, 2, 30], "where": [True, True, False]},
        "matrix": {"sum": [[1, 2]], "elementwise": True},
        "norm": {"norm": [3, 4]},
        "low": {"min": [2, 1]},
        "s": {"stats": [1]},
        "r": {"rate": 5},
    }
    code, output, errors = feed(job, json.dumps({"step": 2.0, "metrics": metrics}))
    assert (code, output) == (0, b"")
    assert all("finding (nonfinite)" in line for line in errors.splitlines())
    stats = {"s/count": 1, "s/mean": 1, "s/std": 0, "s/min": 1, "s/max": 1, "s/nonfinite": 0}
    assert job.rows()[0]["metrics"] == {
        "nan": "NaN",
        "NaN text": "-Infinity",
        "nested/absent": None,
        "nested/vote": True,
        "masked": 1.5,
        "matrix": [[1, 2]],
        "norm": 5,
        "low": 1,
        **stats,
        "r": None,
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"metrics":{"x":1}}', '"step" must be an integer'),
        ('{"step":-1,"metrics":{}}', '"step" must be an integer, 0 or more'),
        ('{"step":1.5,"metrics":{}}', '"step" must be an integer'),
        ('{"step":1,"metrics":[1]}', '"metrics" must be an object'),
        ('{"level":"info"}', 'no "metrics"'),
        ("[1,2]", "a JSON object was expected"),
        ('{"step":1,"metrics":{"x":1', "unexpected end of input"),
        ('{"step":1,"metrics":{"x":"1"}}', 'key "x": "1" is not a number'),
        ('{"step":1,"metrics":{"x":{"mean":1,"wieght":2}}}', 'no option "wieght"'),
        ('{"step":1,"metrics":{"x":{"mean":1,"weight":-2}}}', "a weight is negative"),
        ('{"step":1,"metrics":{"x":{"sum":99999999999999999999}}}', "does not fit in 64 bits"),
        ('{"step":1,"phaze":"val","metrics":{}}', 'ignored "phaze"'),
        ('{"metrics":' + "[" * 200_000, "nested more than 32 deep"),
        ('{"metrics":"' + "x" * 2**24 + '"}', "at most 16 MiB"),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_line_is_named_and_kept_and_reading_goes_on(job, line, cause):
    code, output, warnings = feed(job, f"hello\n{line}\n{LINE}\n")
    assert (code, output) == (0, f"hello\n{line}\n".encode())
    assert "line 2: " in warnings and cause in warnings
    assert job.rows()[-1]["step"] == 3


@pytest.mark.parametrize("keys", [100_001, 1_000_000])
def test_a_line_with_too_many_keys_is_refused_before_it_takes_much_memory(job, keys):
    line = '{"step":0,"metrics":{"all":{' + ",".join(f'"{key}":1' for key in range(keys)) + "}}}"
    result = subprocess.run(
        ["/usr/bin/time", "-f", "%M", PROGRAM, "worker", "--dir", job.dir],
        input=f"{line}\n{LINE}\n",
        text=True,
        capture_output=True,
        check=True,
    )
    warning, kib = result.stderr.splitlines()
    assert warning.endswith("line 1: not logged: a line may have at most 100000 keys")
    assert int(kib) < 100 * 1024 and result.stdout == line + "\n"
    assert [row["step"] for row in job.rows()] == [3]


def test_it_keeps_reading_with_no_chief(job):
    data = (LINE + "\n") * 10_000
    code, output, errors = feed(job, data, "--rank=1", "--world-size=2", "--connect-timeout=0.1")
    assert (code, output) == (1, data.encode()) and "could not connect" in errors


def test_it_keeps_reading_when_nobody_reads_its_output(job):
    pipeline = f"(seq 200000; echo '{LINE}') | {PROGRAM} worker --dir {job.dir} | head -1"
    subprocess.run(["bash", "-o", "pipefail", "-c", pipeline], check=True, capture_output=True)
    assert job.rows()[0]["step"] == 3


def test_carriage_returns_alone_end_lines_too(job):
    assert feed(job, f"{LINE}\r{LINE}\r") == (0, b"", "")
    assert job.rows()[0]["metrics"]["tokens"] == 128


def test_input_with_nothing_to_log_is_warned_of(job):
    assert "no line was logged" in feed(job, json.dumps(json.loads(LINE), indent=2))[2]
