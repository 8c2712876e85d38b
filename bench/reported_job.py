"""One rank of a small DDP job with a fault taken from a public report.

    torchrun --standalone --nproc-per-node SIZE reported_job.py NAME SCRATCH_DIR

reported_faults.py has each fault's size, its expected answer and the address of its report.
"""

import gzip
import hashlib
import http.client
import http.server
import mmap
import os
import resource
import signal
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset
from torch.utils.file_baton import FileBaton

import gatherd

TIMEOUT = timedelta(seconds=20)
STEPS = 36
FAULT_STEP = 20
STEP_SECONDS = 0.02
BATCH_SIZE = 16
FEATURES = 8
HIDDEN = 64
CLASSES = 4
LEARNING_RATE = 0.01

Batch = tuple[Tensor, Tensor]


class Classifier(nn.Module):
    """Two layers that return their loss."""

    def __init__(self, batch_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(FEATURES, HIDDEN),
            nn.BatchNorm1d(HIDDEN) if batch_norm else nn.Identity(),
            nn.ReLU(),
            nn.Linear(HIDDEN, CLASSES),
        )

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.layers(inputs), labels)


class Detector(Classifier):
    """Adds a head for the samples that are not background, which is class 0."""

    def __init__(self) -> None:
        super().__init__()
        self.box_head = nn.Linear(FEATURES, 4)

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        loss = super().forward(inputs, labels)
        objects = inputs[labels > 0]
        if len(objects) > 0:
            loss = loss + self.box_head(objects).square().mean()
        return loss


def random_batch() -> Batch:
    return torch.randn(BATCH_SIZE, FEATURES), torch.arange(BATCH_SIZE) % CLASSES


def random_batches(count: int = STEPS) -> Iterator[Batch]:
    return (random_batch() for _ in range(count))


class Batches(Dataset[Batch]):
    """Calls `read` with a batch's index before it makes that batch."""

    def __init__(self, read: Callable[[int], None]) -> None:
        self.read = read

    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> Batch:
        self.read(index)
        return random_batch()


def worker_loader(read: Callable[[int], None] = lambda index: None) -> DataLoader[Batch]:
    return DataLoader(Batches(read), batch_size=None, num_workers=1, multiprocessing_context="fork")


@dataclass
class Job:
    """This rank's place in the job, and its training loop."""

    rank: int
    scratch: Path
    log: Callable[[float, int], None]
    step: int = 0

    def is_due(self, rank: int) -> bool:
        return self.rank == rank and self.step == FAULT_STEP

    def train_step(self, model: nn.Module, batch: Batch) -> float:
        time.sleep(STEP_SECONDS)
        loss: Tensor = model(*batch)
        torch.autograd.backward(loss)
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad, alpha=LEARNING_RATE)
        model.zero_grad()
        value = float(loss.detach())
        self.log(value, self.step)
        self.step += 1
        return value

    def train(self, model: nn.Module, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self.train_step(model, batch)


def replicate(module: nn.Module | None = None) -> nn.Module:
    return DistributedDataParallel(Classifier() if module is None else module)


def uneven_shards(job: Job) -> None:
    """Rank 1's shard has one batch more, so it trains on while the rest end the epoch."""
    model = replicate()
    shard_batches = 16 if job.rank == 1 else 15
    for _ in range(2):
        job.train(model, random_batches(shard_batches))
        dist.barrier()


def unused_head(job: Job) -> None:
    """Rank 2 gets a batch of background alone, which leaves one head without a gradient."""
    model = replicate(Detector())
    for inputs, labels in random_batches():
        job.train_step(model, (inputs, torch.zeros_like(labels) if job.is_due(2) else labels))


def validation_on_one_rank(job: Job) -> None:
    """Rank 0 validates through the DDP wrapper, which broadcasts buffers to ranks in a barrier."""
    model = replicate(Classifier(batch_norm=True))
    job.train(model, random_batches(FAULT_STEP))
    if job.rank == 0:
        model.eval()
        with torch.no_grad():
            print("validation loss", float(model(*random_batch())))
    dist.barrier()


def local_early_stop(job: Job) -> None:
    """Each rank stops early on its own loss, and an easy batch makes rank 1 end cleanly alone."""
    classifier = Classifier()
    model = replicate(classifier)
    for inputs, labels in random_batches():
        if job.is_due(1):
            inputs = inputs * 200
            labels = classifier.layers(inputs).argmax(dim=1)
        if job.train_step(model, (inputs, labels)) < 0.5:
            break


def swallowed_gpu_oom(job: Job) -> None:
    """Rank 3 catches a GPU out-of-memory error and drops the batch, so its epoch is one short."""

    def allocate_activations(module: nn.Module, inputs: object) -> None:
        if job.is_due(3):
            raise torch.OutOfMemoryError(
                "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 3 has a total capacity of "
                "79.15 GiB of which 1.12 GiB is free."
            )

    classifier = Classifier()
    classifier.register_forward_pre_hook(allocate_activations)
    model = replicate(classifier)
    for batch in random_batches():
        try:
            job.train_step(model, batch)
        except torch.OutOfMemoryError as error:
            print(f"dropped batch {job.step}: {error}", file=sys.stderr)
            job.step += 1
    dist.barrier()


def ecc_error(job: Job) -> None:
    """Rank 2's GPU reports a memory error in the middle of the backward pass."""

    def check_device(gradient: Tensor) -> None:
        if job.is_due(2):
            raise torch.AcceleratorError(
                "CUDA error: uncorrectable ECC error encountered\n"
                "CUDA kernel errors might be asynchronously reported at some other API call, "
                "so the stacktrace below might be incorrect.\n"
                "For debugging consider passing CUDA_LAUNCH_BLOCKING=1"
            )

    model = replicate()
    next(model.parameters()).register_hook(check_device)  # type: ignore[no-untyped-call]
    job.train(model, random_batches())


def error_behind_cleanup(job: Job) -> None:
    """A bad label raises on rank 1, whose cleanup then waits for ranks that are still training."""
    model = replicate()
    try:
        for inputs, labels in random_batches():
            if job.is_due(1):
                labels[0] = CLASSES
            job.train_step(model, (inputs, labels))
    finally:
        # NCCL's teardown waits for the other ranks. Gloo's does not, so a barrier stands in.
        dist.barrier()


def full_disk(job: Job) -> None:
    """Rank 0 saves a checkpoint to a device with no space, and torch.save hides the errno."""
    model = replicate()
    job.train(model, random_batches(FAULT_STEP))
    if job.rank == 0:
        checkpoint = job.scratch / "checkpoint.pt"
        checkpoint.symlink_to("/dev/full")
        try:
            torch.save({"model": model.state_dict(), "moments": torch.zeros(2**18)}, checkpoint)
        finally:
            checkpoint.unlink(missing_ok=True)  # Whatever copied the link would read for ever.
    dist.barrier()


def truncated_checkpoint(job: Job) -> None:
    """The job resumes from one file for each rank, and only half of rank 3's is there."""
    model = replicate()
    shard = job.scratch / f"shard-{job.rank}.pt"
    torch.save({"model": model.state_dict(), "moments": torch.zeros(2**18)}, shard)
    if job.rank == 3:
        os.truncate(shard, shard.stat().st_size // 2)
    model.load_state_dict(torch.load(shard)["model"])
    job.train(model, random_batches())


def checkpoint_directory_race(job: Job) -> None:
    """Rank 2 saves its shard before rank 0 has made the checkpoint's directory."""
    model = replicate()
    job.train(model, random_batches(FAULT_STEP))
    if job.rank != 2:
        time.sleep(3)  # Decides the race.
    directory = job.scratch / f"checkpoint-{job.step}"
    if job.rank == 0:
        directory.mkdir()
    torch.save(model.state_dict(), directory / f"shard-{job.rank}.pt")
    dist.barrier()


def evaluation_exhausts_memory(job: Job) -> None:
    """Rank 0 scales masks up to 3 GB for evaluation, which is past its limit on host memory."""
    job.train(replicate(), random_batches(FAULT_STEP))
    if job.rank == 0:
        mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + 2**29, hard_limit))
        functional.interpolate(torch.rand(1, 100, 32, 32), size=(2800, 2800))
    dist.barrier()


def worker_bus_error(job: Job) -> None:
    """Rank 1's loader worker writes to a shared page with no storage, as in a full /dev/shm."""

    def fill_shared_page(index: int) -> None:
        if job.rank == 1 and index == FAULT_STEP:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            segment = os.memfd_create("batch")
            os.ftruncate(segment, mmap.PAGESIZE)
            page = mmap.mmap(segment, mmap.PAGESIZE)
            os.ftruncate(segment, 0)
            page[0] = 1

    job.train(replicate(), worker_loader(fill_shared_page))


def too_many_open_files(job: Job) -> None:
    """Rank 0 keeps its worker's batches, each with open descriptors, until it may open no more."""
    model = replicate()
    kept: list[Batch] = []
    for batch in worker_loader():
        if job.rank == 0:
            kept.append(batch)
            if job.step == 5:
                open_files = len(os.listdir("/proc/self/fd"))
                _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (open_files + 24, hard_limit))
        job.train_step(model, batch)


def fork_with_held_lock(job: Job) -> None:
    """Rank 2 forks its worker while a thread holds the decoder's lock, which nothing then frees."""
    decoder_lock = threading.Lock()
    held, forked = threading.Event(), threading.Event()

    def warm_up_decoder() -> None:
        with decoder_lock:
            held.set()
            forked.wait()

    def decode(index: int) -> None:
        if index >= FAULT_STEP:  # The earlier samples need no decoder.
            with decoder_lock:
                pass

    model = replicate()
    if job.rank == 2:
        threading.Thread(target=warm_up_decoder, daemon=True).start()
        held.wait()
    batches = iter(worker_loader(decode))
    forked.set()
    job.train(model, batches)


def truncated_sample(job: Job) -> None:
    """One compressed sample of rank 1 was cut short, and its loader worker fails to decode it."""
    whole = gzip.compress(os.urandom(4096))
    for index in range(STEPS):
        is_cut = job.rank == 1 and index == FAULT_STEP
        (job.scratch / f"{job.rank}-{index}.gz").write_bytes(whole[:2048] if is_cut else whole)

    def decode(index: int) -> None:
        gzip.decompress((job.scratch / f"{job.rank}-{index}.gz").read_bytes())

    job.train(replicate(), worker_loader(decode))


def dropped_stream(job: Job) -> None:
    """The server that streams rank 2's data closes a connection without an answer."""

    class ShardHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != f"/2/{FAULT_STEP}":
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(bytes(1024))

    server = socketserver.TCPServer(("127.0.0.1", 0), ShardHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def download(index: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", server.server_address[1])
        connection.request("GET", f"/{job.rank}/{index}")
        connection.getresponse().read()
        connection.close()

    job.train(replicate(), worker_loader(download))


def long_preprocessing(job: Job) -> None:
    """Rank 0 prepares the data set first, and takes longer than the others' barrier allows."""
    if job.rank == 0:
        finish = time.monotonic() + 1.5 * TIMEOUT.total_seconds()
        with (job.scratch / "tokens.txt").open("w") as cache:
            while time.monotonic() < finish:
                cache.write(hashlib.pbkdf2_hmac("sha256", b"document", b"", 20_000).hex())
    dist.barrier()
    job.train(replicate(), random_batches())


def terminal_closed(job: Job) -> None:
    """The terminal closes, so torchrun gets SIGHUP and passes it to ranks that are all healthy."""
    model = replicate()
    for batch in random_batches(500):
        if job.is_due(0) and dist.is_torchelastic_launched():
            os.kill(os.getppid(), signal.SIGHUP)
        job.train_step(model, batch)


def stale_build_lock(job: Job) -> None:
    """Rank 1 waits at start-up on a lock file that a killed extension build left in its cache."""
    lock_file = job.scratch / f"extensions-{job.rank}.lock"
    if job.rank == 1:
        lock_file.touch()
    baton = FileBaton(str(lock_file))
    if baton.try_acquire():
        baton.release()
    else:
        baton.wait()


def missing_interface(job: Job) -> None:
    """Rank 2 is told to use a network interface that its host does not have."""
    if job.rank == 2:
        os.environ["GLOO_SOCKET_IFNAME"] = "bond97"


Fault = Callable[[Job], None]

# These run before init_process_group.
START_UP_FAULTS: dict[str, Fault] = {
    fault.__name__: fault for fault in (stale_build_lock, missing_interface)
}
TRAINING_FAULTS: dict[str, Fault] = {
    fault.__name__: fault
    for fault in (
        uneven_shards,
        unused_head,
        validation_on_one_rank,
        local_early_stop,
        swallowed_gpu_oom,
        ecc_error,
        error_behind_cleanup,
        full_disk,
        truncated_checkpoint,
        checkpoint_directory_race,
        evaluation_exhausts_memory,
        worker_bus_error,
        too_many_open_files,
        fork_with_held_lock,
        truncated_sample,
        dropped_stream,
        long_preprocessing,
        terminal_closed,
    )
}


def main(name: str, scratch: Path) -> None:
    rank = int(os.environ["RANK"])
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(rank)
    scratch.mkdir(parents=True, exist_ok=True)

    if name not in START_UP_FAULTS:
        dist.init_process_group("gloo", timeout=TIMEOUT)
    w = gatherd.connect(dir=scratch / "run")

    def log(loss: float, step: int) -> None:
        w.log({"loss": loss}, step=step)

    job = Job(rank, scratch, log)
    if name in START_UP_FAULTS:
        START_UP_FAULTS[name](job)
        dist.init_process_group("gloo", timeout=TIMEOUT)
        job.train(replicate(), random_batches())
    else:
        TRAINING_FAULTS[name](job)
    w.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
