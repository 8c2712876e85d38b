import os
import pty
import signal
import sys
from pathlib import Path

from harness import is_running, wait_for

RANK = """if True:
    import gatherd, signal, sys, time
    signal.signal(signal.SIGINT, lambda *_: open("interrupted", "w"))
    w = gatherd.connect(dir="run", rank=0, world_size=2)
    w.log({"x": 1.0}, 0)
    w.flush()
    open("connected", "w")
    time.sleep(600)"""


def test_rank_0s_chief_is_in_its_session_and_outlasts_ctrl_c_and_the_terminals_end(job):
    terminal, its_end = pty.openpty()
    rank = job.spawn("setsid", "--ctty", sys.executable, "-c", RANK, stdin=its_end)
    os.close(its_end)
    wait_for(Path("connected").exists)
    chief = job.chief_file()["pid"]
    assert os.getsid(chief) == os.getsid(rank.pid) and os.getpgid(chief) != os.getpgid(rank.pid)
    with job.connect(1, 2) as other:
        os.write(terminal, b"\x03")
        wait_for(Path("interrupted").exists)
        os.close(terminal)
        assert rank.wait() == -signal.SIGHUP
        other.log({"x": 3.0}, 0)
        assert other.flush() and is_running(chief) and job.chief_file()["pid"] == chief
    assert job.curve("x") == {0: 2}
