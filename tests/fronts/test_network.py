"""A thread's private localhost, its published ports, and the question about a host on every front."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest
from acp_editor import PERMISSION, Editor, run
from chat_terminal import Terminal
from gateway_wire import Viewer
from harness import MOORAGE, PATIENCE, App, outputs, texts, until
from loopback_site import Site

from moorage.client.blocking import AppServer
from moorage.testing import script

pytestmark = pytest.mark.skipif(not (shutil.which("bwrap") and shutil.which("curl")), reason="needs bwrap and curl")

ASK = "item/commandExecution/requestApproval"
SERVER = """
import socket, sys
server = socket.create_server((sys.argv[2], 3000), family=socket.AF_INET6 if ":" in sys.argv[2] else socket.AF_INET)
open(sys.argv[1], "w").close()
while True:
    with server.accept()[0] as client:
        client.recv(1000)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nfrom-" + sys.argv[1].encode())
"""


@pytest.fixture
def site():
    with closing(Site("127.0.0.2")) as site:
        yield site


def serve(world, name, address="127.0.0.1"):
    (world.workspace / "server.py").write_text(SERVER)
    return run(f"{sys.executable} -IS server.py {name} {address} & until [ -e {name} ]; do sleep 0.01; done")


def told(world, count=1):
    return outputs(world.model.requests[-1])[-count:]


def get(port):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as sock:
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return sock.makefile().read()


def listeners(world):
    return {each.laddr.port for each in psutil.Process(world.daemon()["pid"]).net_connections() if not each.raddr}


def test_a_background_command_is_listed_with_its_published_port(world):
    app = world.app()
    app.turn(thread := app.thread(sandbox="workspace-write"), serve(world, "one"))
    [listed] = app.call("thread/backgroundTerminals/list", threadId=thread)["data"]
    assert listed["ports"] == [listed["publishedPorts"]["3000"]] and listed["ports"][0] in listeners(world)
    app.call("thread/backgroundTerminals/clean", threadId=thread)
    assert not world.processes("server.py")


def answered(app, thread, decision, *steps):
    """Runs a turn that must ask exactly once, and returns the question."""
    before, turn = len(app.all(ASK)), app.begin_turn(thread, *steps)
    asked = app.take(ASK)
    app.send(id=asked["id"], result={"decision": decision})
    assert app.end_of(turn)["status"] == ("interrupted" if decision == "cancel" else "completed")
    assert len(app.all(ASK)) == before + 1
    return asked["params"]


def test_each_thread_has_its_own_port_3000_which_is_published_while_it_listens(world):
    app, published = world.app(), {}
    threads = {name: app.thread() for name in ("one", "two")}
    for (name, thread), address in zip(threads.items(), ("127.0.0.1", "::1"), strict=True):
        app.turn(thread, serve(world, name, address))
        published[name] = int(re.search(r"Port 3000 .* http://127.0.0.1:(\d+)", told(world)[0])[1])
        assert str(published[name]) in app.take("warning", threadId=thread)["params"]["message"]
    briefing = "".join(texts(world.model.requests[-1], "developer"))
    assert "localhost of their own" in briefing and "unix socket" in briefing
    with closing(Site("127.0.0.1")) as machines:
        for name, thread in threads.items():
            by_proxy = [run(f"curl -sS --noproxy '' {url}") for url in ("localhost:3000", machines.url)]
            app.turn(thread, run("curl -sS localhost:3000"), *by_proxy, machines.fetch)
            assert [f"from-{name}" in each for each in told(world, 4)] == [True, True, False, False]
            assert published[name] != 3000 and get(published[name]).endswith(f"from-{name}")
        assert not machines.requests and not app.all(ASK)

    app.turn(threads["one"], run("curl -sS localhost:3000"), sandboxPolicy={"type": "readOnly"})
    assert "code 7" in told(world)[0]
    if os.geteuid() == 0:
        curl = ["curl", "-qsS", f"http://127.0.0.1:{published['one']}"]
        assert subprocess.run(curl, user=65534, env={}, cwd="/", capture_output=True).returncode in (52, 55, 56)

    for process in world.processes("server.py"):
        with suppress(psutil.NoSuchProcess):  # it went with its bwrap
            process.kill()
    until(lambda: not listeners(world) & {*published.values()})
    held = f"/proc/{world.daemon()['pid']}/fd"
    until(lambda: "net:[" not in subprocess.run(["ls", "-l", held], capture_output=True, text=True).stdout)
    (world.workspace / "two").unlink()
    app.turn(threads["two"], serve(world, "two"))
    assert get(published["two"]).endswith("from-two")


def test_each_answer_about_a_host_lasts_as_long_as_it_says(world, site):
    app = world.app()
    thread, twice = app.thread(), run(f"curl -sS {site.url}; curl -sS -p {site.url}", yield_time_ms=PATIENCE * 1000)
    asked = answered(app, thread, "decline", twice)
    assert asked["networkApprovalContext"] == {"host": "127.0.0.2", "protocol": "http"} and "command" not in asked
    assert "127.0.0.2 was refused: approval was declined" in told(world)[0] and not site.requests
    denial = {"network_policy_amendment": {"host": "127.0.0.2", "action": "deny"}}
    answered(app, thread, {"applyNetworkPolicyAmendment": denial}, site.fetch)
    assert any("stores no denial" in each["message"] for each in app.all("warning"))
    answered(app, thread, "cancel", site.fetch)
    answered(app, thread, "accept", twice)
    assert "servedserved" in told(world)[0]
    answered(app, thread, "acceptForSession", site.fetch, site.fetch)
    app.turn(thread, site.fetch)
    assert site.requests == 5

    answered(app, app.thread(), asked["availableDecisions"][2], site.fetch)
    app.turn(app.thread(approvalPolicy="never"), site.fetch)
    assert site.requests == 7 and "127.0.0.2  (host)" in world.run("rules", "list").stdout

    reading = answered(app, app.thread(sandbox="read-only"), "decline", site.fetch)
    assert reading["proposedNetworkPolicyAmendments"] == []
    app.call("review/start", threadId=thread, target={"type": "custom", "instructions": script(site.fetch)})
    review = app.take(ASK)
    app.send(id=review["id"], result={"decision": "decline"})
    app.end_of(review["params"]["turnId"])

    assert world.run("rules", "remove", "127.0.0.2").returncode == 0
    app.turn(app.thread(approvalPolicy="never"), run(f"curl -sS -p {site.url}"))
    assert re.search("127.0.0.2 was refused.*never", told(world)[0]) and site.requests == 7


def test_listed_hosts_need_no_question_and_nothing_goes_round_the_proxy(world, site):
    domains = '{ "127.0.0.2" = "allow", "127.0.0.3" = "deny" }'
    profile = f'permissions.p = {{ extends = ":workspace", network = {{ enabled = true, domains = {domains} }} }}'
    world.configure(f'default_permissions = "p"\n{profile}')
    app = world.app()
    with closing(Site("127.0.0.3")) as denied:
        steps = [site.fetch, denied.fetch, run(f"curl -sS --noproxy '*' {site.url}"), run("echo $NO_PROXY")]
        app.turn(thread := app.thread(), *steps)
        allowed, refused, direct, exempt = told(world, 4)
        assert "served" in allowed and "deny that host" in refused and "code 7" in direct
        assert exempt.split()[-1] == "localhost,127.0.0.1,::1"
        app.call("review/start", threadId=thread, target={"type": "custom", "instructions": script(denied.fetch)})
        app.take("turn/completed")
        assert "deny that host" in told(world)[0]
        assert (site.requests, denied.requests, app.all(ASK)) == (1, 0, [])


def test_beyond_the_sandbox_a_denied_host_keeps_the_proxy_and_a_denied_path_does_not(world, site):
    host = 'network = { enabled = true, domains = { "127.0.0.3" = "deny" } }'
    path = f'filesystem = {{ "{world.outside}" = "deny" }}'
    world.configure(f'default_permissions = "p"\npermissions.p = {{ extends = ":workspace", {host} }}')
    app = world.app()
    with closing(Site("127.0.0.3")) as denied, closing(Site("127.0.0.1")) as machines:
        thread = app.thread(sandbox="danger-full-access")
        answered(app, thread, "accept", site.fetch, denied.fetch)  # no wildcard allows a private address
        assert (site.requests, denied.requests) == (1, 0) and "deny that host" in told(world)[0]

        world.configure(f'default_permissions = "p"\npermissions.p = {{ extends = ":workspace", {path} }}')
        app = world.app()
        answered(app, app.thread(), "accept", run(f"curl -sS {machines.url}", sandbox_permissions="require_escalated"))
        assert machines.requests == 1


def test_a_network_rule_allows_denies_or_asks_but_opens_nothing_to_a_read_only_thread(world, site):
    def write(*decisions):
        rules = (f'network_rule(host="127.0.0.2", protocol="http", decision="{each}")' for each in decisions)
        (world.home / "rules" / "own.rules").write_text("\n".join(rules))

    (world.home / "rules").mkdir()
    write("allow")
    app = world.app()
    app.turn(app.thread(), site.fetch)
    app.turn(app.thread(sandbox="read-only", approvalPolicy="never"), site.fetch)
    assert site.requests == 1 and "127.0.0.2 was refused" in told(world)[0]
    write("allow", "prompt")
    assert answered(app, app.thread(), "accept", site.fetch)["proposedNetworkPolicyAmendments"] == []
    write("allow", "deny")
    app.turn(app.thread(), site.fetch)
    assert site.requests == 2 and "deny that host" in told(world)[0]
    with closing(Site("127.0.0.3")) as other:
        (world.home / "rules" / "more.rules").write_text('network_rule("127.0.0.3", "http", "allow")')
        for chosen in ({"sandbox": "danger-full-access"}, {"config": {"sandbox_workspace_write.network_access": True}}):
            around = run(f"curl -sS --noproxy '*' {site.url}")
            app.turn(app.thread(approvalPolicy="never", **chosen), site.fetch, around, other.fetch)
        assert (site.requests, other.requests) == (2, 2)


def test_a_background_command_is_refused_when_its_turn_ends_and_afterwards(world, site):
    app = world.app()
    later = f"(curl -sS {site.url} > first; curl -sS {site.url} > second) &"
    turn = app.begin_turn(app.thread(), run(f"{later} until [ -e asked ]; do sleep 0.01; done"))
    asked = app.take(ASK)
    (world.workspace / "asked").touch()
    assert app.end_of(turn)["status"] == "completed" and app.take("serverRequest/resolved", requestId=asked["id"])
    second = world.workspace / "second"
    until(lambda: second.exists() and "refused" in second.read_text())
    assert "refused" in (world.workspace / "first").read_text() and not site.requests


def test_every_front_asks_about_a_host(world, site):
    editor = Editor(world)
    running, asked = editor.begin_prompt(editor.new(), site.fetch), editor.take(PERMISSION)
    assert asked["params"]["toolCall"]["title"] == "Connect to 127.0.0.2"
    editor.choose(asked, "accept")
    assert editor.stop_reason(running) == "end_turn" and site.requests == 1
    card = asked["params"]["toolCall"]["toolCallId"]
    assert [each["status"] for each in editor.updates("tool_call_update") if each["toolCallId"] == card] == [
        "completed"
    ]

    viewer = Viewer(world)
    viewer.submit(session := viewer.create(), site.fetch)
    prompt = viewer.event("approval.request")["payload"]
    assert (prompt["host"], prompt["choices"]) == ("127.0.0.2", ["once", "session", "always", "deny"])
    which = {key: prompt[key] for key in ("prompt_id", "execution_generation")}
    viewer.call("approval.respond", session_id=session, choice="once", **which)
    assert viewer.event("message.complete") and site.requests == 2

    world._apps.append(client := App(world.start("mcp-server")))
    client.call("initialize", protocolVersion="2025-11-25", capabilities={"elicitation": {}}, clientInfo={"name": "t"})
    request = client.begin("tools/call", name="codex", arguments={"prompt": script(site.fetch)})
    asked = client.take("elicitation/create", codex_elicitation="network-approval", codex_host="127.0.0.2")
    client.send(id=asked["id"], result={"action": "accept", "content": {}})
    assert client.reply(request) and site.requests == 3

    done = world.run("exec", script(site.fetch))
    assert re.search("declined.*127.0.0.2.*network_rule", done.stderr) and site.requests == 3

    with closing(Terminal(world, "chat", script(site.fetch))) as chat:
        chat.wait_for(r"May commands connect to 127.0.0.2\?[\s\S]*always allow 127.0.0.2")
        chat.answer("n")
        chat.wait_for("^done")

    def decide(approval):
        return "accept_always" if (approval.subject, approval.host) == ("network", "127.0.0.2") else "decline"

    with AppServer.spawn(MOORAGE, env=world.env, cwd=world.workspace, on_approval=decide) as server:
        server.start_turn(server.start_thread(cwd=world.workspace).result().id, script(site.fetch)).result()
    assert site.requests == 4 and json.loads(world.run("rules", "list", "--json").stdout)[0]["host"] == "127.0.0.2"


def test_under_landlock_nothing_is_reached_and_the_model_is_told(world, site):
    world.configure('sandbox_backend = "landlock"')
    app = world.app()
    app.turn(app.thread(), run(f"curl -sS {site.url}; echo proxy=$HTTP_PROXY."))
    assert "there is no localhost" in "".join(texts(world.model.requests[-1], "developer"))
    assert "proxy=." in told(world)[0] and not site.requests and not app.all(ASK)
