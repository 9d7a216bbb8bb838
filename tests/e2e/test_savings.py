"""What `moorage ps` says of agents, and of what sharing saves."""

import json

from harness import MODERN, App, until

from moorage.testing import fake_server


def test_ps_names_the_agents_and_counts_only_copies_that_were_spared(world):
    world.configure(one=fake_server(versions=MODERN), own=fake_server() | {"share": "never"})
    app = world.app()
    thread = app.thread()
    pid = app.tool(thread)["pid"]
    app.tool(thread, server="own")
    assert "Saved" not in world.run("ps").stdout
    relay = world.start("hub", "one")
    agent = App(relay)
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "zed", "version": "1"}}
    agent.call("initialize", **greeting)
    assert agent.call("tools/call", name="read", arguments={})["structuredContent"]["pid"] == pid

    status, label = json.loads(world.run("ps", "--json").stdout), f"agent zed (pid {relay.pid})"
    one, saved = status["servers"][0], status["saved"]
    assert (one["holders"], one["agents"], one["relay_pids"]) == ([thread, label], [label], [relay.pid])
    assert (saved["processes"], saved["relays"]) == (1, 1)
    assert 1_000_000 < saved["memory_bytes"] < one["memory_bytes"] and saved["relay_memory_bytes"] > 1_000_000
    shown = world.run("ps").stdout
    assert f"one (pid {pid}) is held by {label}, 1 thread\n" in shown and "own (pid" not in shown.split("Saved")[0]
    assert "Saved by sharing: 1 process and about" in shown and "1 relay," in shown

    relay.stdin.close()
    agent.reader.join()
    until(lambda: not any(app.call("moorage/status")["saved"].values()))
