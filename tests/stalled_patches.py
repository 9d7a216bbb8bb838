"""Patches that a daemon leaves half written, so that a test can kill it at a known step."""

from harness import until

from moorage.testing import call

# Python imports this as `sitecustomize`. The folder's name says at which step its patch stops for good.
_HOOK = """
import os, sys, time

def stall(event, arguments):
    if event == "os.rename" and arguments[1] == "last":
        folder, step = os.readlink(f"/proc/self/fd/{arguments[2]}"), "halfway"
    elif event == "os.remove" and str(arguments[0]).endswith(".link"):
        folder, step = os.readlink(f"/proc/self/fd/{arguments[1]}"), "tidying"
    else:
        return
    if folder.endswith(step):
        open(folder + ".stalled", "w").close()
        time.sleep(600)

sys.addaudithook(stall)
"""
_PATCH = """*** Begin Patch
*** Delete File: gone
*** Update File: kept
-old
+new
*** Add File: new/fresh
+hi
*** Update File: last
-old
+new
*** End Patch"""
BEFORE = dict.fromkeys(("gone", "kept", "last"), "old\n")
AFTER = {"kept": "new\n", "last": "new\n", "new": False, "new/fresh": "hi\n"}


def stalling(world):
    """The environment for a client whose daemon stalls."""
    (world.outside / "sitecustomize.py").write_text(_HOOK)
    return {"PYTHONPATH": str(world.outside)}


def stall(app, folder, *, by_shell=False, **params):
    """Starts a thread in a new folder whose name ends with the step, and returns it once its patch is there."""
    folder.mkdir()
    for name, text in BEFORE.items():
        (folder / name).write_text(text)
    thread = app.thread(cwd=str(folder), sandbox="workspace-write", approvalPolicy="never", **params)
    shell = call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{_PATCH}\nEOF"})
    app.begin_turn(thread, shell if by_shell else call("apply_patch", {"input": _PATCH}))
    until(folder.with_suffix(".stalled").exists)
    return thread


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def status(app, thread):
    (patch,) = (item for item in app.history(thread)[0]["items"] if item["type"] == "fileChange")
    return patch["status"]
