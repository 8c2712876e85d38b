"""Three ranks on the stand-in for NCCL. Rank 1's device stops, and the watchdog writes dumps."""

import datetime
import os

import torch
import torch.distributed as dist

import nccl_stand_in

rank = 0
for other in (1, 2):
    if rank == 0 and os.fork() == 0:
        rank = other
nccl_stand_in.register()
timeout = datetime.timedelta(seconds=60)
dist.init_process_group(nccl_stand_in.NAME, "file://" + os.path.abspath("store"), timeout, 3, rank)
dist.barrier()
dist.set_timeout(datetime.timedelta(seconds=3))
if rank == 1:
    nccl_stand_in.plant("stopped_device")
for work in [dist.all_reduce(torch.ones(4), async_op=True) for _ in range(20)]:
    work.wait()
