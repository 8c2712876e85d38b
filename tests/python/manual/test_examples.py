import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import ddp
import digits
import language_model as lm
import retrieval
from harness import BUILT, ROOT, cli, wait_for
from watch_cases import Reference, assert_rows


def launch(job, ranks, *command, **options):
    result = cli("run", "-n", ranks, "--dir", job.dir, "--", *command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_four_uneven_ranks_get_the_loss_and_accuracy_of_one_process(job):
    launch(job, 4, sys.executable, ROOT / "examples" / "digits.py", "--epochs", 5)
    images, labels = digits.shuffled_digits()
    network = digits.Network()
    train, val = [], []
    for _ in range(5):
        for start in range(0, digits.TRAINING_SAMPLES, digits.BATCH):
            batch = slice(start, start + digits.BATCH)
            losses, _, gradient = network.evaluate(images[batch], labels[batch])
            network.parameters -= digits.LEARNING_RATE * gradient / digits.BATCH
            train.append((losses.mean(), np.linalg.norm(gradient / digits.BATCH)))
        losses, correct, _ = network.evaluate(
            images[digits.TRAINING_SAMPLES :], labels[digits.TRAINING_SAMPLES :]
        )
        val.append((losses.mean(), correct.mean()))

    def recorded(phase, *keys):
        return [
            [row["metrics"][key] for key in keys] for row in job.rows() if row["phase"] == phase
        ]

    np.testing.assert_allclose(recorded("train", "loss", "grad_norm"), train, rtol=1e-10)
    np.testing.assert_allclose(recorded("val", "loss", "accuracy"), val, rtol=1e-10)
    assert val[-1][1] > 0.9 and {row["ranks"] for row in job.rows()} == {4}


def test_the_cpp_example_fits_its_line(job):
    assert "from 600 points" in launch(job, 3, BUILT / "line_fit")
    [fit] = [row["metrics"] for row in job.rows() if row["phase"] == "fit"]
    assert (fit["slope"], fit["intercept"]) == pytest.approx((2, 1), abs=0.02)


def test_retrieval_from_padded_shards_gets_exactly_one_processs_score(job):
    launch(job, 4, sys.executable, ROOT / "examples" / "retrieval.py")
    images, labels = load_digits(return_X_y=True)
    assert len(labels) % 4 != 0
    score = retrieval.precision_at_1(retrieval.embed(images), labels)
    assert job.rows()[0]["metrics"] == {"precision_at_1": score}


def test_ddp_logs_the_loss_per_token_and_the_norm_of_the_shared_gradient(job, preloaded):
    launch(job, 2, *preloaded, ROOT / "examples" / "ddp.py", "--steps", 20)
    model = ddp.make_model()
    tokens, targets, real = map(
        torch.cat, zip(*(ddp.make_batch(0, rank) for rank in range(2)), strict=True)
    )
    losses = ddp.token_losses(model, tokens, targets)
    ((losses * real).sum() / tokens.numel()).backward()
    norm = torch.cat([parameter.grad.ravel() for parameter in model.parameters()]).norm()
    first, *_, last = (row["metrics"] for row in job.rows())
    assert (first["loss"], first["grad_norm"]) == pytest.approx(
        (losses[real].mean().item(), norm.item()), rel=1e-3
    )
    assert last["loss"] < first["loss"] / 2 and last["tokens_per_s"] > 0


def test_early_stopping_waits_for_the_last_rank_to_stop_improving(job):
    output = launch(job, 3, sys.executable, ROOT / "examples" / "early_stopping.py")
    assert output.count("stopping after epoch 10\n") == 3
    forwarded = job.spawn(sys.executable, ROOT / "examples" / "forward_rows.py", job.dir)
    forwarded.succeed()
    lines = forwarded.output.splitlines()
    assert len(lines) == 11 and lines[-1].endswith("'val/stop': 1.0}")


def test_every_rollout_counts_once_and_the_policy_learns(job):
    launch(job, 2, sys.executable, ROOT / "examples" / "rollouts.py")
    assert job.curve("pulls") == dict.fromkeys(range(30), 2 * 3 * 64)
    rewards = job.curve("reward")
    assert rewards[0] < 0.6 and rewards[29] > 0.7 and len(job.curve("grad_norm")) == 30
    assert [attempt["outcome"] for attempt in job.attempts()] == ["completed"]


def test_a_signal_to_one_rank_stops_all_at_one_step(job):
    job_of_two = {"GATHERD_DIR": job.dir, "GATHERD_WORLD_SIZE": 2}
    ranks = [
        job.spawn(
            sys.executable,
            ROOT / "examples" / "preemption.py",
            env=job_of_two | {"GATHERD_RANK": rank},
        )
        for rank in range(2)
    ]
    wait_for(job.rows)
    ranks[1].terminate()
    for rank in ranks:
        rank.succeed()
    assert (
        ranks[0].output
        == ranks[1].output
        == f"saving a checkpoint at step {job.rows()[-1]['step']}\n"
    )


@pytest.mark.timeout(900)
def test_the_sharded_compiled_language_model_records_what_one_process_computes(job, preloaded):
    steps, data_ranks = 3, 2
    # Inductor would take minutes on four ranks, and test_watch.py covers it.
    script = f"""if True:
        import runpy, torch
        torch.compiler.set_stance(force_backend="aot_eager")
        runpy.run_path({lm.__file__!r}, run_name="__main__")"""
    launch(job, 4, *preloaded, "-c", script, "--steps", steps, "--watch-every", 2, timeout=900)
    model = lm.Model()
    reference, optimizer, expected = Reference(model), lm.make_optimizer(model), []
    for step in range(steps):
        optimizer.zero_grad()
        batches = [lm.make_batch(step, *index) for index in np.ndindex(lm.MICROBATCHES, data_ranks)]
        real_losses = []
        for tokens, targets, real, _ in batches:
            losses = model(tokens, targets)
            (lm.objective(losses, real) / data_ranks).backward()
            real_losses.append(losses.detach()[real])
        loss = torch.cat(real_losses).double().mean().item()
        norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()]).item()
        row = {"loss": loss, "perplexity": np.exp(loss), "grad_norm": norm}
        lengths = torch.cat([batch.lengths for batch in batches])
        for percent in (50, 90, 99):
            row[f"length/p{percent}"] = np.quantile(lengths, percent / 100, method="inverted_cdf")
        layers = reference.take() | {"replicas_agree": True}
        expected.append(row | (layers if step % 2 == 0 else {}))
        optimizer.step()
    rows = [row["metrics"] for row in job.rows()]
    assert all(row.pop("timer/gradients/mean") > 0 for row in rows)
    assert_rows([{key: row[key] for key in row if "timer/" not in key} for row in rows], expected)
    assert job.attempts()[0]["config"]["tensor_parallel"] == 2
