"""`pytest -p interop.elsewhere` runs any test of a front as a client of a node that owns none of its threads."""

from contextlib import closing

import pytest
from harness import World, toml, until
from interop.postgres import Postgres, query

from moorage.cli.commands.daemon import command as daemon_command

NEED_THE_OWNER = {
    # They look for a client's environment, overrides or servers, which never leave its node.
    "test_with_no_sandbox_nothing_runs_in_silence",
    "test_a_session_sees_only_its_own_servers_and_their_secrets_go_nowhere",
    "test_without_a_key_input_waits_for_a_local_client_and_says_so",
    "test_each_client_sends_its_own_key",
    "test_model_requests_go_through_the_clients_proxy",
    "test_a_command_runs_in_its_clients_environment_and_its_output_is_bounded",
    "test_json_lines_and_resuming",
    "test_a_timeout_ends_only_that_call",
    # They look at the owner's home or at its first start of a server.
    "test_always_stores_a_prefix_for_the_project_until_it_is_removed",
    "test_a_rules_file_that_cannot_be_read_allows_nothing_and_is_kept",
    "test_a_missing_key_is_mended_by_the_login_that_initialize_offers",
    "test_archiving_ends_the_turn_and_frees_the_servers_and_deleting_leaves_nothing",
    "test_what_the_model_is_told",
    "test_a_process_that_asked_at_its_start_stays_private_when_later_ones_do_not_ask",
    # They do not wait for a new thread to find its owner, or start the daemon themselves.
    "test_a_turn_ends_for_its_client_however_early_it_is_put_away_and_however_slowly_that_reads",
    "test_every_transport_reaches_the_one_daemon_and_none_ends_it",
    # They kill their daemon to end a turn.
    "test_a_viewers_goal_outlasts_a_crash",
    "test_a_crash_closes_the_running_turn_and_the_next_daemon_carries_on_with_the_queue",
    "test_an_editor_keeps_its_sessions_and_servers_when_the_daemon_ends",
    "test_a_call_that_was_never_approved_is_known_not_to_have_run",
}


def pytest_collection_modifyitems(items):
    items[:] = [each for each in items if each.originalname not in NEED_THE_OWNER]


class Elsewhere(World):
    """Its own daemon drains, so each thread goes at once to a second one, which has the same configuration."""

    def __init__(self, root, model, warm_daemons, url):
        self._url, self._has_begun, self._far_home = url, False, root / "far"
        super().__init__(root, model, warm_daemons)
        self._far_home.mkdir()
        (self._far_home / "config.toml").symlink_to(self.home / "config.toml")

    def configure(self, top="", provider="", **servers):
        super().configure(f"store = {toml(self._url)}\n{top}", provider, **servers)

    def start(self, *arguments, **options):
        if not self._has_begun:
            self._has_begun = True
            self._warm_daemons.start(self.env | {"MOORAGE_HOME": str(self._far_home)})
            assert self.run("daemon", "start").returncode == 0
            until(lambda: len(query(self._url, "SELECT 1 FROM moorage_nodes")) == 2)
            assert self.run("daemon", "drain").returncode == 0
        return super().start(*arguments, **options)

    def close(self):
        try:
            for process in self._started:
                process.kill()
            if self._has_begun:
                assert daemon_command._stop(str(self._far_home)) == 0
                log = (self._far_home / "daemon.log").read_text()
                assert "Traceback" not in log, log
        finally:
            super().close()


@pytest.fixture(scope="session")
def shared_postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def other_world(tmp_path, model, warm_daemons, shared_postgres):
    return Elsewhere(tmp_path.resolve(), model, warm_daemons, shared_postgres.new_database())
