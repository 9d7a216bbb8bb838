"""The class of every key that Codex 0.177.3 or moorage knows. `make interop` compares them with the real program.

An obeyed key has its effect. A harmless one has none, and nothing is looser for that. A restricting one is listed in
`unenforced.py` or `hooks.py`. A key has the class of the table that it is in, if that table has one as a whole.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

from moorage.config import keys
from moorage.config.providers import PROVIDER_KEYS
from moorage.config.restrictions.unenforced import FOR_CONNECTORS, RESTRICTING

KeyClass = Literal["obeyed", "harmless", "restricting"]

_READ = {
    "": keys.TOP,
    "features": keys.FEATURES,
    "sandbox_workspace_write": keys.WORKSPACE_WRITE,
    "shell_environment_policy": keys.ENVIRONMENT_POLICY,
    "mcp_servers.*": keys.SERVER,
    "mcp_servers.*.oauth": keys.OAUTH,
    "model_providers.*": PROVIDER_KEYS,
    "environments.*": keys.ENVIRONMENT,
    "plugins.*": keys.PLUGIN,
}
_OBEYED = {
    "": "oss_provider",
    "history": "persistence",
    "hooks": """state Interrupt PermissionRequest PostCompact PostToolUse PreCompact PreToolUse SessionEnd SessionStart
    Stop SubagentStart SubagentStop UserPromptSubmit""",
    "mcp_servers.*.tools.*": "approval_mode",
    "model_providers.*": "auth",
    "mcp_servers.*": "bearer_token",  # this and the one above are refused, with their entry
    "permissions.*": "description extends filesystem workspace_roots",
    "permissions.*.network": "domains enabled",
    "projects.*": "trust_level",
    "skills": "config extra_roots",
    "tools": "experimental_request_user_input",
    "tui": "notification_condition notification_method notifications terminal_title",
}
_OPEN_THE_PROXY = """allow_local_binding dangerously_allow_all_unix_sockets dangerously_allow_non_loopback_proxy
enable_socks5 enable_socks5_udp proxy_url socks_url transparent_tcp unix_sockets"""
_IN_PROFILES = "credentials network.allow_upstream_proxy network.mitm network.mode"
"""The restricting keys of a permission profile, which its reader names."""
_HARMLESS = {
    "": """allow_symlinked_codex_home analytics apps_mcp_product_sku audio auto_review
    background_terminal_max_timeout base_instructions browser_use chatgpt_base_url check_for_update_on_startup
    cli_auth_credentials_store cloud code_mode computer_use daybreak desktop disable_paste_burst
    experimental_compact_prompt_file experimental_instructions_file experimental_realtime_start_instructions
    experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt
    experimental_realtime_ws_base_url experimental_realtime_ws_model experimental_realtime_ws_startup_context
    experimental_thread_store experimental_thread_store_endpoint experimental_use_unified_exec_tool feedback
    file_opener forced_chatgpt_workspace_id ghost_snapshot goals hide_agent_reasoning include_apps_instructions
    include_collaboration_mode_instructions include_environment_context include_environment_context_time
    include_permissions_instructions js_repl_node_module_dirs js_repl_node_path log_dir marketplaces
    mcp_enterprise_managed_auth mcp_oauth_callback_url mcp_optional_startup_grace_ms memories
    model_auto_compact_token_limit_scope model_catalog_json model_post_turn_compact_threshold_percent
    model_reasoning_summary model_supports_reasoning_summaries notice orchestrator otel
    personality project_root_markers realtime responses responses_api_metadata
    review_model rollout_trace show_raw_agent_reasoning sqlite_home suppress_unstable_features_warning tool_suggest
    web_search windows""",
    "tui": "*",
    "approval_policy.granular": "request_permissions skill_approval",
    "features": """agent_message_board agent_message_board_mcp analytics_plan_history api_key_cyber_access_programs
    api_key_model_discovery app_server_websocket_compression apply_patch_freeform apply_patch_preserve_line_endings
    apply_patch_streaming_events apps_early_resource_discovery apps_mcp_path_override artifact async_compaction
    async_compaction_root_only auth_elicitation background_paginated_rollout_migration bedrock_setup_wizard
    browser_annotation_api browser_use browser_use_external browser_use_full_cdp_access catalog_apps_instructions
    chronicle cli_daybreak cli_resume_account_check code_mode code_mode_all_tools_schema code_mode_buffered_exec
    code_mode_host code_mode_host_grpc code_mode_host_output_truncation code_mode_interrupt
    code_mode_mcp_result_dedup code_mode_only code_mode_only_strict_3p_tools code_mode_prewarm
    code_mode_schema_composition code_mode_tool_description_first code_mode_tool_search codex_apps_mcp_2026_07_28
    codex_git_commit collaboration_modes command_sessions_world_state compact_filesystem_context
    compaction_image_budget compress_skill_paths computer_use concurrent_reasoning_summaries config_tools
    connector_tool_result_passthrough content_item_kinds context_management critical_path_timing
    current_time_reminder cwd_relative_turn_diffs daemon_auto_start daemon_updates daybreak_program_propagation
    defer_async_user_messaging defer_current_time_tool defer_environment_context
    defer_goal_tools defer_image_generation defer_mailbox_preemption deferred_executor deferred_tool_world_state
    elevated_windows_sandbox enable_fanout enable_mcp_apps enable_request_compression exec_permission_approvals
    executed_tool_call_metadata executor_capability_discovery executor_capability_discovery_v2
    experimental_windows_sandbox external_agent_memory_import external_migration fast_mode file_backed_tool_audio
    gateway_setup_wizard gcp_setup_wizard guardian_approval guardian_audio_transcription
    guardian_conversation_history_tools guardian_denial_reconsideration guardian_enhanced_node_repl_transcripts
    guardian_ext guardian_include_additional_context guardian_native_action_framing
    guardian_native_multi_agent_history guardian_nested_approval_context guardian_node_repl_transcript_images
    guardian_recorded_items guardian_reuse_parent_compaction guardian_root_handoff_context
    guardian_trust_orchestrator_connectors guardianv2 guardianv2_decisions_comparison guardianv3
    hide_model_catalog_in_context image_detail_original image_generation image_generation_animation
    image_resize_notice in_app_browser in_app_chat in_app_dictation in_app_local_automation in_app_updates
    in_app_voice incremental_exec_tools incremental_tools incremental_tools_legacy incremental_tools_legacy_gcp
    instant_interrupt interrupt_on_cancel item_ids js_repl js_repl_tools_only local_thread_store_compression
    local_thread_store_shared_compression login_shell_package_path mcp_2026_07_28 mcp_lazy_stdio_startup
    mcp_oauth_refresh_coordination mcp_refresh_reason_telemetry mcp_shared_repl_cwd mcp_tool_list_changed memories
    mentions_v2 model_catalog_in_context model_catalog_lookup multi_agent_mode multi_agent_v2
    multi_agent_v2_dynamic_tools multi_env_copy_file multi_environment_mcp non_prefixed_mcp_tool_names
    nonfatal_clock_read_errors omit_app_server_notification_media omit_skill_descriptions
    omit_tool_namespace_descriptions output_token_replay per_environment_context personality pets pets_creation
    plugin_discovery_prefetch plugin_hooks plugin_sharing powershell_shell_version
    prediction_preserve_parent_tools prefer_mxc prevent_idle_sleep psp realtime_conversation realtime_frames_local
    reasoning_effort_override recommended_plugins remote_compaction_v2 remote_control remote_models remote_plugin
    request_permissions_tool request_rule resize_all_images respect_system_proxy responses_websockets
    responses_websockets_v2 restored_history_prewarm retain_client_developer_messages retain_client_tool_outputs
    runtime_agent_instances runtime_metrics safe_image_decoder search_tool secret_auth_storage send_async_message
    send_message_to_user_async shell_snapshot shell_snapshot_v2 shell_zsh_fork simplified_selection_hints
    skill_catalog_deltas skill_env_var_dependency_prompt skill_mcp_dependency_install skill_search
    skip_host_skill_discovery sleep_tool sqlite stable_environment_tools standalone_web_search statsig_gates steer
    step_model_switching subagent_default_context_limits subagent_thread_environments
    suppress_model_change_announcements system_proxy_fallback terminal_resize_reflow
    terminal_visualization_instructions token_budget tool_call_mcp_elicitation tool_search
    tool_search_always_defer_mcp_tools tool_suggest transcript_v2 tui_app_server tui_dots tui_extensions_statusline
    tui_multi_backend tui_workspace ultrafast_mode unavailable_dummy_tools unbounded_connection_retries undo
    unified_exec unified_exec_zsh_fork unified_image_budget untrusted_as_tool_output use_agent_identity
    use_legacy_landlock use_linux_sandbox_bwrap use_xaa utc_environment_date wake_on_agent_messages
    web_search_cached web_search_indexed_default web_search_request windows_sandbox_service workspace_dependencies
    workspace_owner_usage_nudge worktrees write_stdin_approval""",
    "features.network_proxy": f"enabled {_OPEN_THE_PROXY}",
    "history": "max_bytes",
    "hooks": "PostModelRequest",
    "mcp_servers.*": "auth http_headers_helper_env_vars name supports_parallel_tool_calls tool_input_schema_max_bytes",
    "mcp_servers.*.oauth": "authorization_server_issuer client_secret token_endpoint_auth_method",
    "mcp_servers.*.tools.*": "output_token_limit",
    "model_providers.*": """aws capabilities credential_file env_key_instructions gateway_oauth location
    model_catalog_url name project_id requires_openai_auth supports_standalone_web_search supports_websockets usage_url
    websocket_connect_timeout_ms""",
    "permissions.*.network": _OPEN_THE_PROXY,
    "plugins.*": "auto_provision release_id remote_plugin_id",
    "shell_environment_policy": "experimental_use_profile",
    "skills": "bundled include_instructions max_context_tokens",
    "tools": "update_plan web_search",
}
_ANY = "*"


def class_of(path: Sequence[str]) -> KeyClass | None:
    """Gives the class of a key, or None for one that is unknown. A table whose keys differ in class is obeyed."""
    node = _tree()
    for part in path[2:] if path[:1] and path[0] == "profiles" else path:
        if isinstance(node, dict):
            node = node.get(part, node.get(_ANY))
    found: KeyClass | None = "obeyed" if isinstance(node, dict) else node
    return found


@cache
def _tree() -> Any:
    """Builds nested tables of names, with a class at each end."""
    restricting = [*RESTRICTING, *FOR_CONNECTORS, "hooks.PreModelRequest"]
    restricting += [f"permissions.*.{key}" for key in _IN_PROFILES.split()]
    classed = [(f"{table}.{key}", "obeyed") for table, known in _READ.items() for key in known.ours]
    classed += [(f"{table}.{key}", "obeyed") for table, names in _OBEYED.items() for key in names.split()]
    classed += [(f"{table}.{key}", "harmless") for table, names in _HARMLESS.items() for key in names.split()]
    classed += [(dotted, "restricting") for dotted in restricting]
    tree: dict[str, Any] = {}
    for dotted, key_class in sorted(classed, key=lambda each: each[0].lstrip(".").count(".")):
        *tables, key = dotted.lstrip(".").split(".")
        node = tree
        for name in tables:
            if not isinstance(node.get(name), dict):
                node[name] = {}
            node = node[name]
        node[key] = key_class
    return tree
