"""Host names: what a service binds, which address a client tries, and a resolver that hangs."""

import json
from contextlib import ExitStack, closing

import pytest
from harness import PATIENCE, run_gradbus, wait_for
from machines import Machine, need_namespaces

USE_CLUSTER = """
import sys, gradbus, urllib.request
with gradbus.connect(sys.argv[1], key=sys.argv[2]) as ps:
    m = ps.create_matrix("w", rows=1, cols=4)
    m.set(0, [1, 2, 3, 4])
    print(m.psf("sum", 0))
print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[3]).status)
"""
SUBSCRIBE = """
import json, sys, zmq
key = json.load(open(sys.argv[2]))
socket = zmq.Context().socket(zmq.SUB)
socket.ipv6 = True
socket.curve_serverkey, socket.curve_secretkey = key["cluster"].encode(), key["secret"].encode()
socket.curve_publickey = zmq.curve_public(key["secret"].encode())
monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
socket.connect(sys.argv[1])
print(monitor.poll(60000))
"""
# Each line of its input is an expression, which it prints.
CONSOLE = """
import sys, threading, gradbus
ps = gradbus.connect(sys.argv[1], timeout=600)
for line in sys.stdin:
    print(eval(line))
"""


@pytest.fixture
def new_machine(tmp_path):
    need_namespaces()
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(closing(Machine(tmp_path, name)))


@pytest.fixture
def keys(tmp_path):
    run_gradbus("keygen", tmp_path / "keys")
    return tmp_path / "keys"


def ask(machine, endpoint, op, *flags):
    request = json.dumps({"op": op})
    done = machine.gradbus("call", request, f"--merger={endpoint}", f"--timeout={PATIENCE}", *flags)
    return json.loads(done.stdout)


def await_ready(machine, endpoint, *flags, workers=0):
    def ready():
        status = ask(machine, endpoint, "status", *flags)
        return status["ready"] and len(status["workers"]) == workers

    wait_for(ready, "the cluster to be ready")


def evaluate(console, expression):
    print(expression, file=console.stdin, flush=True)
    return console.stdout.readline().strip()


def listening(machine):
    return {line.split()[3] for line in machine.shell("ss -Hltn").splitlines()}


@pytest.mark.parametrize(
    ("at_alpha", "at_beta", "prefix"),
    [("192.0.2.1", "192.0.2.2", 24), ("2001:db8::1", "2001:db8::2", 64)],
)
def test_the_manuals_cluster_works_between_machines(new_machine, keys, at_alpha, at_beta, prefix):
    alpha, beta = new_machine("alpha"), new_machine("beta")
    alpha.cable(beta, f"{at_alpha}/{prefix}", f"{at_beta}/{prefix}")
    alpha.know(beta=at_beta)
    beta.know(alpha=at_alpha)
    at, key = "tcp://alpha:7700", keys / "admin.key"
    merger = alpha.start(
        "merger", shards=2, listen=at, publish="tcp://alpha:7701", http="alpha:7780", keys=keys
    )
    beta.start("shard", merger=at, id=0, listen="tcp://beta:7710", keys=keys)
    alpha.start("shard", merger=at, id=1, listen="tcp://*:7710", keys=keys)
    beta.start("worker", merger=at, key=key)
    await_ready(beta, at, f"--key={key}", workers=1)

    assert beta.python(USE_CLUSTER, at, key, "http://alpha:7780/metrics").stdout.read().split() == [
        "10.0",
        "200",
    ]
    for machine in alpha, beta:
        status = machine.gradbus("status", "--json", f"--merger={at}", f"--key={key}")
        shards = json.loads(status.stdout)["shards"]
        assert [(each["endpoint"], len(each["slices"])) for each in shards] == [
            ("tcp://beta:7710", 1),
            ("tcp://alpha:7710", 1),
        ]
    publish = ask(beta, at, "hello", f"--key={key}")["publish"]
    assert beta.python(SUBSCRIBE, publish, key).stdout.read() == "1\n"
    for port in 7700, 7701, 7780:
        assert f"bound to 0.0.0.0:{port} and [::]:{port}" in merger.log


def test_only_a_machines_own_name_leads_from_loopback_to_every_address(new_machine):
    alpha = new_machine("alpha")
    alpha.shell("ip address add 192.0.2.1/32 dev lo")
    alpha.know(localhost="192.0.2.1 127.0.0.1 ::1", nearby="127.0.0.9")
    at = "tcp://localhost:7700"
    alpha.start("merger", shards=1, listen=at, publish="tcp://localhost:7701", http="localhost:80")
    shard = alpha.start("shard", merger=at, id=0, listen="tcp://nearby:7710", insecure=True)
    await_ready(alpha, at)
    assert listening(alpha) == {"127.0.0.9:7710"} | {
        f"{host}:{port}" for host in ("127.0.0.1", "[::1]") for port in (7700, 7701, 80)
    }
    assert "tcp://nearby:7710 is bound to 127.0.0.9:7710" in shard.log
    assert alpha.start("merger", shards=1, listen="tcp://alpha:7800").wait() == 2


@pytest.mark.parametrize(
    "addresses",
    [
        "2001:db8::1",
        # One that swallows all, one that refuses, and one with no route.
        "192.0.2.9 127.0.0.7 198.51.100.1 2001:db8::1",
    ],
)
def test_a_name_works_by_whichever_address_answers(new_machine, keys, addresses):
    alpha, beta = new_machine("alpha"), new_machine("beta")
    alpha.cable(beta, "192.0.2.1/24 2001:db8::1/64", "192.0.2.2/24 2001:db8::2/64")
    beta.shell("ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev alpha")
    alpha.know(store="192.0.2.9 2001:db8::1")
    beta.know(store=addresses)
    at, key = "tcp://store:7700", keys / "admin.key"
    merger = alpha.start("merger", shards=1, listen=at, http="store:7780", keys=keys)
    alpha.start("shard", merger=at, id=0, listen="tcp://store:7710", keys=keys)
    beta.start("worker", merger=at, key=key)
    await_ready(beta, at, f"--key={key}", workers=1)
    metrics = "http://[2001:db8::1]:7780/metrics"
    assert beta.python(USE_CLUSTER, at, key, metrics).stdout.read().split() == ["10.0", "200"]
    assert "tcp://store:7700 is bound to [2001:db8::1]:7700\n" in merger.log


def test_a_name_is_looked_up_again_when_its_service_moves(new_machine):
    alpha = new_machine("alpha")
    at = "tcp://store:7700"
    alpha.know(store="127.0.0.2")
    merger = alpha.start("merger", shards=1, listen=at, insecure=True, data_dir=alpha.folder / "m")
    alpha.start("shard", merger=at, id=0)
    alpha.start("worker", merger=at)
    await_ready(alpha, at, workers=1)
    console = alpha.python(CONSOLE, at)
    evaluate(console, "(m := ps.create_matrix('w', rows=1, cols=2)).set(0, [1, 2])")
    assert merger.stop() == 0
    alpha.know(store="::1")
    merger.start()
    assert evaluate(console, "m.psf('sum', 0)") == "3.0"
    await_ready(alpha, at, workers=1)


def test_a_lookup_that_hangs_holds_up_nothing_else(new_machine):
    alpha = new_machine("alpha")
    at = "tcp://127.0.0.1:7700"
    alpha.know(gone="127.0.0.1")
    merger = alpha.start("merger", shards=1, listen=at)
    shard = alpha.start(
        "shard", merger=at, id=0, listen="tcp://127.0.0.1:7710", advertise="tcp://gone:7710"
    )
    await_ready(alpha, at)
    console = alpha.python(CONSOLE, at)
    evaluate(console, "(m := ps.create_matrix('w', rows=1, cols=2)).set(0, [1, 2])")
    asked = alpha.silence_resolver()
    alpha.know()
    shard.kill()

    def await_lookups(count):
        # One asks for both kinds of address.
        assert [next(asked) for _ in range(2 * count)] == ["gone"] * 2 * count

    alpha.gradbus("drop", "w", f"--merger={at}", "--timeout=0.5", check=False)
    await_lookups(1)
    evaluate(console, "threading.Thread(target=lambda: m.get(0), daemon=True).start()")
    await_lookups(1)
    assert evaluate(console, "ps.status()['ready'] in (True, False)") == "True"
    assert ask(alpha, at, "hello")["role"] == "merger"
    console.stdin.close()
    assert console.wait(PATIENCE) == 0
    console.stdin = None
    assert merger.stop() == 0


@pytest.mark.parametrize("kind", ["shard", "worker"])
def test_a_service_serves_and_stops_while_it_looks_for_its_merger(new_machine, kind):
    alpha = new_machine("alpha")
    asked = alpha.silence_resolver()
    flags = {"id": 0, "listen": "tcp://127.0.0.1:7710"} if kind == "shard" else {}
    service = alpha.start(kind, merger="tcp://gone:7700", **flags)
    assert next(asked) == "gone"
    if flags:
        assert ask(alpha, service.endpoint, "hello")["role"] == "shard"
    assert service.stop() == 0


def test_clients_give_up_on_a_lookup_at_their_timeout_and_say_so(new_machine):
    alpha = new_machine("alpha")
    at = "tcp://gone:7700"
    in_python = f"""
import gradbus
try:
    gradbus.connect("{at}", timeout=1)
except gradbus.Timeout as why:
    print(why)
"""

    def complaints():
        done = alpha.gradbus("ls", f"--merger={at}", "--timeout=1", check=False)
        return done.stderr, alpha.python(in_python).communicate(timeout=PATIENCE)[0]

    assert all("can't look up gone" in text for text in complaints())
    alpha.silence_resolver()
    assert all("still looking up gone" in text for text in complaints())


def test_a_lookup_that_hangs_holds_up_no_other_endpoint_of_a_list(new_machine):
    alpha = new_machine("alpha")
    alpha.silence_resolver()
    at = "tcp://gone:7700,tcp://127.0.0.1:7700"
    alpha.start("merger", shards=1, listen="tcp://127.0.0.1:7700")
    alpha.start("shard", merger=at, id=0)
    await_ready(alpha, at)
    assert evaluate(alpha.python(CONSOLE, at), "ps.status()['ready']") == "True"
