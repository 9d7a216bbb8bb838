"""Goals, watches, metadata and the empty lists are in Codex's shapes."""


def test_their_frames_fit_the_schema(world, codex_schema):
    app = world.app()
    thread = app.thread()
    about = {"threadId": thread}
    for method, shape, params in (
        ("fs/watch", "FsWatch", {"watchId": "w", "path": str(world.workspace)}),
        ("thread/goal/set", "ThreadGoalSet", about | {"objective": "Win", "tokenBudget": 1}),
        ("thread/goal/get", "ThreadGoalGet", about),
        ("thread/goal/clear", "ThreadGoalClear", about),
        ("thread/metadata/update", "ThreadMetadataUpdate", about | {"gitInfo": {"branch": "main"}}),
        ("plugin/list", "PluginList", {}),
        ("plugin/installed", "PluginInstalled", {}),
        ("app/list", "AppsList", {}),
        ("app/installed", "AppsInstalled", {}),
    ):
        codex_schema(f"{shape}Response", app.call(method, **params))
    (world.workspace / "new").touch()
    for method in ("fs/changed", "thread/goal/updated", "thread/goal/cleared"):
        codex_schema("ServerNotification", app.take(method))
