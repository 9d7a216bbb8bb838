"""What --strict-config refuses: any key that neither moorage nor Codex knows, and not only a likely typo."""

from moorage.config import keys
from moorage.config.providers import PROVIDER_KEYS

_MORE_OF_CODEX = {  # as of 0.177.3, besides those that `keys` lists
    keys.TOP: """agents allow_login_shell allow_symlinked_codex_home analytics apps apps_mcp_product_sku audio
    auto_review background_terminal_max_timeout browser_use check_for_update_on_startup
    cli_auth_credentials_store cloud code_mode compact_prompt computer_use daybreak default_permissions desktop
    disable_paste_burst experimental_compact_prompt_file experimental_realtime_start_instructions
    experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt
    experimental_realtime_ws_base_url experimental_realtime_ws_model experimental_realtime_ws_startup_context
    experimental_thread_store experimental_thread_store_endpoint experimental_use_unified_exec_tool feedback
    file_opener forced_chatgpt_workspace_id forced_login_method ghost_snapshot goals hide_agent_reasoning
    history hooks include_collaboration_mode_instructions include_environment_context
    include_environment_context_time include_permissions_instructions js_repl_node_module_dirs js_repl_node_path
    log_dir marketplaces mcp_enterprise_managed_auth mcp_optional_startup_grace_ms memories model_catalog_json
    model_post_turn_compact_threshold_percent notice notify orchestrator otel permissions personality
    project_root_markers realtime responses responses_api_metadata rollout_trace service_tier
    show_raw_agent_reasoning skills sqlite_home suppress_unstable_features_warning tool_suggest tools tui
    web_search windows""",
    PROVIDER_KEYS: """capabilities credential_file gateway_oauth location model_catalog_url project_id
    supports_standalone_web_search usage_url""",
}


def strict_complaint(key: str, known: keys.Keys) -> str | None:
    """Gives what --strict-config says about a key, or None if the key is known."""
    if key in known.ours | known.foreign or key in _MORE_OF_CODEX.get(known, "").split():
        return None
    # Codex adds features with each release, so only a typo can be told from one.
    return keys.complaint(key, known) or (None if known is keys.FEATURES else "is not a known key. Remove it.")
