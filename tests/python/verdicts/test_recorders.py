"""What is said of a flight recorder that cannot be read."""

from harness import wait_for


def test_a_recorder_that_is_off_is_said_once_and_is_no_fault(job):
    log = job.dir / "chief.log"

    def train(w):
        if w.rank == 0:
            import torch  # noqa: F401
        w.log({"loss": 1.0}, step=0)
        w.barrier()
        wait_for(lambda: "flight recorder" in log.read_text())

    job.run(2, train, env={"TORCH_FR_BUFFER_SIZE": 0})
    wait_for(lambda: "stopped: " in job.chief_log())
    status = job.status()
    assert status["healthy"] and status["findings"] == []
    [said] = [line for line in status["diagnosis"] if "flight recorder" in line]
    assert "on rank 0" in said and "it is off" in said
    assert job.chief_log().count("flight recorder") == 1
