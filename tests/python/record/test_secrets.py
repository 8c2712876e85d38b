import json
import random
import string
import sys
import time

import pytest

import gatherd
from gatherd._native import redacted_config
from gatherd._secrets import redacted
from harness import PROGRAM, cli, wait_for

R = "[redacted]"
RANDOM = "9f8e7d6c5b4a39281706f5e4d3c2b1a098765432"

CREDENTIALS = """
hf_token hub_token --api-key apiKey APIKey apikey X-Api-Key password PGPASSWORD
AWS_SECRET_ACCESS_KEY secret_access_key aws_session_token WANDB_API_KEY GATHERD_TOKEN token
HF_TOKEN_2 HUGGING_FACE_HUB_TOKEN use_auth_token accessToken client_secret db.password db_pass
MYSQL_PWD passphrase private_key Authorization credentials SECRET_KEY_BASE api_key_openai acme_token
push_to_hub_token openai_key AZURE_STORAGE_ACCOUNT_KEY github_pat auth
"""
SETTINGS = """
max_tokens tokenizer pad_token eos_token use_cls_token token_budget pad_token_id key sort_key
cache_key tokenizer_name mask_token additional_special_tokens tokens_per_step keys password_file
api_key_env secret_name token_type ms_per_token decoder_start_token forward_pass author monkey
include_num_input_tokens_seen average_tokens_across_devices bypass
"""


def test_a_name_says_whether_its_value_is_a_credential():
    names = CREDENTIALS.split()
    assert redacted_config(dict.fromkeys(names, "x7-y")) == dict.fromkeys(names, R)
    assert redacted_config(settings := dict.fromkeys(SETTINGS.split(), "x7-y")) == settings
    for nothing in (None, True, False, "", "???", "${oc.env:HF_TOKEN}"):
        assert redacted_config(unset := dict.fromkeys(names, nothing)) == unset
    words = {"token": "[CLS]", "user_token": "<|user|>", "yes_token": "Yes", "think_token": 5}
    assert redacted_config(words) == words


def test_a_config_is_redacted_at_any_depth_and_keeps_its_shape():
    def config(x):
        return {
            "argv": ["a.py", "--api-key", x, "--lr", "1", f"--password={x}", "--token", "-v"],
            "env": [{"name": "HF_TOKEN", "value": x}, {"name": "MODE", "value": "fast"}],
            "api_keys": [x, x],
            "credentials": {"openai": x, "timeout": 30},
            "weights": {f"ftp://svc:{x.replace(' ', '')}@host/a": 0.5},
            "columns": ["password", "created_at"],
            "token": {"kind": "bpe-v2"},
        }

    assert redacted_config(config("a b7")) == config(R)
    assert redacted_config({"password": 123456}) == {"password": R}


# § stands for the credential.
TEXTS = r"""
postgresql://svc:§@db:5432/x?sslmode=require
redis://:§@cache and git+https://a:§@b.org/c@main
GET https://host/a?page=2&access_token=§&sort=up failed
https://x.blob.core.windows.net/c?sv=2020&sig=§
python train.py --lr 0.1 --api-key § --epochs 3
python train.py --hf_token=§ +db.password=§ lr=1
HF_TOKEN=§ python train.py
Command '['login', '--password', '§', '--user', 'me']' returned non-zero exit status 1.
Client(user='me', api_key='§', retries=3)
Namespace(lr=0.1, password=§)
Server=db;Pwd=§;Timeout=5
{"headers": {"Authorization": "Bearer §"}, "max_tokens": 5}
'{\"password\": \"§\", \"user\": \"me\"}'
Authorization: Basic §
login has failed with password: § (3 tries)
Client(auth=('§', '§'), key=Secret(b'1'), secret=SecretStr('§'))
{'api_keys': ['§', '§'], 'name': 'x'}
"""
CODE = r"""
login(token="§", add_to_git_credential=True)
os.environ["WANDB_API_KEY"] = '§'
os.environ.setdefault("HF_TOKEN", "§")
password: str = r"§"
api_key = os.getenv("OPENAI_API_KEY") or "§"
if given_password == "§":
run(f"tool --api-key § --to {place}")
connect("user=me password=§")
connect(user)  # password=§
"""
ORDINARY_TEXTS = r"""
ValueError: Unexpected token: foo
ValueError: Invalid password: must have 8 characters
error: argument --api-key: expected one argument; --hf-token is required
ValueError: Asking to pad but the tokenizer does not have a padding token. Set `pad_token='[PAD]'`
KeyError: 'hf_token'
FileNotFoundError: /run/secrets/hf_token: No such file or directory
the chief has another token; set GATHERD_TOKEN to the chief's
Args(hub_token=None, use_auth_token=True, max_tokens=512, token=<pad>, key='val_loss')
http://host:8080/users/a@b.org git@github.com:a/b.git docker://ubuntu:22.04@sha256:abc
s3://bucket/sk-learn-baseline-resnet50-2024/hf_cache?key=train/0001.tar
run --api-key $API_KEY --token-budget 5
"""
ORDINARY_CODE = r"""
login(token=args.hf_token, password=pw)
api_key = os.environ["OPENAI_API_KEY"]
def fetch(api_key: str, token: Optional[str] = None):
password = getpass("Password: ") or ask("again")
token = tokens[i] if token == "the" else sample(logits, key=lambda x: x["score"])
get(f"https://{user}:{password}@host", headers={"Authorization": f"Bearer {token}"})
print("token:", token, "of", total)
"""


def samples(texts, code):
    frames = ("> train.py:12 in main", '  File "a.py", line 3, in f')
    lines = [f"{frame}\n    {line}" for frame in frames for line in code.strip().splitlines()]
    return texts.strip().splitlines() + lines


def test_only_the_credential_in_a_text_is_redacted():
    choose = random.Random(0)
    for text in samples(TEXTS, CODE):
        assert redacted(text.replace("§", R)) == text.replace("§", R)
        for _ in range(50):
            middle = choose.choices(string.ascii_letters + "-_!%+~^*", k=choose.randrange(6, 90))
            assert redacted(text.replace("§", f"x{''.join(middle)}7")) == text.replace("§", R)


@pytest.mark.parametrize(
    ("text", "credential"),
    [
        ("mysql://root:§@db/x", "p@ss/w:rd#1"),
        ("connect(password='§', db=1)", r"two words, \' and=more"),
        ("cut short: password='§", "abc def"),
        ("https://§@github.com/a/b", RANDOM),
        ("wandb.login(key='§')", RANDOM),
        ("refused § twice", "hf_" + "aBc" * 11 + "d"),
        ("Incorrect API key provided: §.", "sk-proj-" + RANDOM),
        ("curl https://hooks.slack.com/services/§ failed", "T0123/B4567/" + RANDOM),
        ("-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----", "\nMIIE\nabc=\n"),
    ],
)
def test_a_credential_of_an_odd_form_is_redacted_whole(text, credential):
    assert redacted(text.replace("§", credential)) == text.replace("§", R)


def test_ordinary_messages_and_source_lines_stay_readable():
    texts = samples(ORDINARY_TEXTS, ORDINARY_CODE)
    assert list(map(redacted, texts)) == texts


def test_a_variable_counts_if_it_is_long_enough_and_no_number_or_path(monkeypatch):
    slashed = "/wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKE"
    hidden = ["only-in-env", "only-in-env-and-longer", slashed, "ü" * 100 + "1", "ü" * 100 + "2"]
    shown = ["short-1", "1234567890", "/run/secrets/hub"]
    for number, value in enumerate(hidden + shown):
        monkeypatch.setenv(f"API_KEY_{number}", value)
    monkeypatch.setenv("DATABASE_URL", "postgresql://svc:in-a-url-7@db/x")
    monkeypatch.setenv("TOKENIZER", "bert-base-uncased")
    hidden.append("in-a-url-7")
    shown.append("bert-base-uncased")
    assert redacted(" ".join(hidden + shown)) == " ".join([R] * len(hidden) + shown)
    assert redacted("only-in-env-and-other") == f"{R}-and-other"


SCRIPT = """
import os, sys, time, gatherd

class Unreadable:
    def __array__(self, *arguments, **options):
        raise ValueError("x" * 475 + " db://svc:leaked-in-a-reason@db")

def wait(path="go-on", **anything):
    print("waiting", flush=True)
    while not os.path.exists(path):
        time.sleep(0.01)

token = os.environ["GATHERD_TOKEN"]
w = gatherd.connect(config={"lr": 0.1, "hub_token": "leaked-in-a-config", "note": token})
os.environ["LATE_API_KEY"] = "leaked-late"
w.log({"odd": Unreadable(), "said": gatherd.text("it is leaked-late"), "loss": 1}, 0)
earlier = gatherd.Accumulator()
earlier.add({"kept": gatherd.text("it is leaked-in-a-config")})
w.log(earlier, 1)
sent = f"{token} password=leaked-in-a-reduce"
assert w.reduce({"sent": gatherd.text(sent)}, step=2, phase="train")["sent"] == sent
assert w.allgather({"password": sent}) == [{"password": sent}] * 2
if w.rank == 0:
    wait(token="leaked-in-an-incident", path="never")
wait(api_key="leaked-in-a-line", PADDING, db="mysql://svc:leaked-at-the-cut@db")
raise RuntimeError(f"{sys.argv[2]} leaked-in-a-config {'x' * 750} db://svc:leaked-at-the-cut@db")
"""


def test_no_byte_of_a_failed_jobs_directory_has_a_credential(job):
    (job.scratch / "train.py").write_text(SCRIPT.replace("PADDING", f"p='{'x' * 85}'"))
    complain = "--on-finding=echo cannot reach https://bot:leaked-by-a-hook@chat >&2; exit 1"
    command = [sys.executable, "train.py", "--api-key", "leaked-as-argument-1"]
    launch = ["run", "-n", 2, "--dir", job.dir, complain, "--", *command]
    launcher = job.spawn(PROGRAM, *launch, env={"GATHERD_TOKEN": "leaked-" + "t" * 32})
    wait_for(lambda: launcher.output.count("waiting") == 2 or launcher.poll() is not None)
    stacks = cli("status", "--stacks", job.dir).stdout
    assert f'wait(api_key="{R}", p=' in stacks and "leak" not in stacks, launcher.output
    (job.scratch / "go-on").touch()
    assert launcher.wait() == 1

    [attempt] = job.attempts()
    assert attempt["config"] == {"lr": 0.1, "hub_token": R, "note": R}
    assert f"RuntimeError: {R} {R} xxx" in attempt["failure"]
    texts = {key: text for row in job.rows() for key, text in row.get("text", {}).items()}
    assert texts == {"said": f"it is {R}", "kept": f"it is {R}", "sent": f"{R} password={R}"}
    recorded = b"".join(path.read_bytes() for path in job.dir.rglob("*") if path.is_file())
    assert b'path=\\"never' in recorded and f"https://bot:{R}@chat".encode() in recorded
    assert b"db://svc:[red" in recorded and b"leak" not in recorded


def test_an_older_run_is_redacted_wherever_it_is_shown(job):
    with job.connect(config={"hub_token": "HUB", "lr": 0.5}) as w:
        w.log({"loss": 1, "request": gatherd.text("TEXT")}, 0)
        w.close("ERROR")
    wait_for(lambda: not job.chief_file())
    stack = 'MainThread:\n> a.py:1 in main\n    login(token="leaked-1", user=user)'
    (job.dir / "incidents").mkdir(exist_ok=True)
    incident = job.dir / "incidents" / f"{time.time() * 1000 + 1:013.0f}-attempt-0.json"
    incident.write_text(json.dumps({"stacks": [{"ranks": [0], "stack": stack}]}))
    for path in (job.dir / name for name in ("run.json", "metrics.jsonl", "chief.log")):
        text = path.read_text().replace("[redacted]", "leaked-2")
        text = text.replace("TEXT", "api_key=leaked-3").replace("ERROR", "db://svc:leaked-4@db")
        path.write_text(text)

    shown = {
        " ".join(command): cli(*command, job.dir).stdout
        for command in (["status"], ["status", "--json", "--stacks"], ["tail"], ["export"])
    }
    assert cli("report", job.dir).returncode == 0
    shown["report"] = (job.scratch / "report.html").read_text()
    shown["read"] = str(list(gatherd.read(job.dir)))
    shown["table"] = gatherd.table(job.dir).to_csv()
    assert [name for name, text in shown.items() if "leaked-" in text or R not in text] == []
    assert "user=user" in shown["status --json --stacks"]

    job.connect().close()
    assert "leaked" not in (job.dir / "run.json").read_text()
